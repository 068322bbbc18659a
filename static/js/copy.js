// A button with data-copy copies the code beside it.
import { say } from "./texts.js";
import { toast } from "./toasts.js";

async function copy(code) {
  try {
    await navigator.clipboard.writeText(code.textContent);
    return true;
  } catch {
    // Browsers have no clipboard API on plain HTTP, except at localhost.
    getSelection().selectAllChildren(code);
    return document.execCommand("copy");
  }
}

document.addEventListener("click", async ({ target }) => {
  const button = target.closest("[data-copy]");
  if (!button) return;
  const copied = await copy(button.parentElement.querySelector("code"));
  toast(say(copied ? "copied" : "notCopied"), { bad: !copied });
});
