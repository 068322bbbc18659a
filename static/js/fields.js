// Fields that depend on one another, and rows that come and go.
import { onRender } from "./render.js";

function showPartsOfType() {
  for (const row of document.querySelectorAll("[data-row]")) {
    const type = row.querySelector("select").value;
    for (const part of row.querySelectorAll("[data-type]")) part.hidden = part.dataset.type !== type;
  }
}

onRender(() => {
  showPartsOfType();
  for (const row of document.querySelectorAll("[data-added]")) {
    delete row.dataset.added;
    row.querySelector("select").focus();
    row.scrollIntoView({ block: "nearest" });
  }
});

document.addEventListener("change", showPartsOfType);

document.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-remove]");
  if (!button) return;
  button.closest("[data-row]").remove();
  document.getElementById(button.dataset.remove).focus({ preventScroll: true });
});

// A field with data-instead-of and the switch that it names exclude each other.
document.addEventListener("input", ({ target }) => {
  for (const field of document.querySelectorAll("[data-instead-of]")) {
    const toggle = document.getElementById(field.dataset.insteadOf);
    if (target === field && field.value) toggle.checked = false;
    if (target === toggle && toggle.checked) field.value = "";
  }
});

// Enter in a field with data-enter presses the button that it names, and does not send the form.
document.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.isComposing || !event.target.dataset?.enter) return;
  event.preventDefault();
  document.getElementById(event.target.dataset.enter).click();
});

// Typing in a field with data-chooses sets the menu that it names to "named".
document.addEventListener("input", ({ target }) => {
  if (target.dataset?.chooses) document.getElementById(target.dataset.chooses).value = target.value ? "named" : "";
});
