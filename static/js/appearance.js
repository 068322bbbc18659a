// A theme takes effect in place. A language, and either without this script, loads the page again.
const form = document.getElementById("appearance");

form.addEventListener("submit", (event) => {
  const { submitter } = event;
  // Filters and pagers change the address after the page was drawn.
  form.elements.return_to.value = location.pathname + location.search;
  if (submitter.name !== "theme") return;
  event.preventDefault();
  fetch(form.action, { method: "POST", body: new FormData(form, submitter), redirect: "manual", keepalive: true });
  document.documentElement.dataset.theme = submitter.value;
  for (const button of form.elements.theme) button.ariaPressed = button === submitter;
  document.dispatchEvent(new Event("themed"));
});

matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => document.dispatchEvent(new Event("themed")));
