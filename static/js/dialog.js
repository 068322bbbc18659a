// The page has one dialog. It opens when htmx fills it.
const dialog = document.getElementById("dialog");
let openerId = "";

function show() {
  const kept = dialog.open && dialog.contains(document.activeElement);
  if (!dialog.open) dialog.showModal();
  const invalid = dialog.querySelector("[aria-invalid=true]");
  // The fields of an earlier step may be there, hidden.
  const chosen = dialog.querySelector("[autofocus]:not([hidden] *)");
  const first = chosen ?? dialog.querySelector(".content :is(input:not([type=hidden]), textarea), footer button:last-of-type");
  (invalid ?? (kept ? null : first))?.focus();
  dialog.querySelector("[role=alert]")?.scrollIntoView({ block: "nearest" });
}

document.addEventListener("htmx:beforeRequest", ({ target }) => {
  if (!dialog.open && target.matches("[aria-haspopup=dialog]")) openerId = target.id;
});

// After settling, since a field with an error may be hidden until then, and htmx has had its turn at the focus.
dialog.addEventListener("htmx:afterSettle", ({ detail }) => {
  if (detail.target === dialog) show();
});

dialog.addEventListener("click", ({ target }) => {
  if (target.closest("[data-close]")) dialog.close();
});

dialog.addEventListener("close", () => {
  if (dialog.open) return;
  const changes = dialog.querySelector("[data-changes]");
  // Emptying it stops its polls, and takes a new key off the page.
  dialog.replaceChildren();
  document.getElementById(openerId || "main")?.focus({ preventScroll: true });
  if (changes) htmx.trigger(document.body, "changed");
});

// A dialog's own address shows it over an empty page.
if (dialog.firstElementChild) {
  show();
  dialog.addEventListener("close", () => location.assign(document.querySelector(".brand").href));
}
