const toasts = document.getElementById("toasts");

export function toast(message, { bad = false } = {}) {
  const item = document.createElement("p");
  item.className = bad ? "toast bad" : "toast";
  item.textContent = message;
  // Shown afresh, so that it lies above a dialog that opened since.
  toasts.hidePopover();
  toasts.showPopover();
  toasts.replaceChildren(item);
  setTimeout(() => item.remove(), bad ? 8000 : 4000);
}

toasts.showPopover();
if (toasts.lastElementChild) toast(toasts.lastElementChild.textContent);
