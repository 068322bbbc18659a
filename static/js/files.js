// A file that is dropped on the page goes to the import dialog, and an export's link follows its choices.
import { onRender } from "./render.js";
import { say } from "./texts.js";
import { toast } from "./toasts.js";

const dialog = document.getElementById("dialog");

// The button that opens the import dialog from here, if a file may be dropped here.
const opener = () => document.getElementById(dialog.open ? "import-another" : "import");
const fileField = () => dialog.querySelector("[data-sends]");
const takes = ({ dataTransfer }) => dataTransfer?.types.includes("Files") && (fileField() ?? opener());

document.addEventListener("dragover", (event) => {
  if (!takes(event)) return;
  event.preventDefault();
  document.body.classList.add("dropping");
});

document.addEventListener("dragleave", ({ relatedTarget }) => {
  if (!relatedTarget) document.body.classList.remove("dropping");
});

document.addEventListener("drop", async (event) => {
  document.body.classList.remove("dropping");
  if (!takes(event)) return;
  event.preventDefault();
  if (event.dataTransfer.files.length !== 1) return toast(say("oneFile"), { bad: true });
  // The event's own list is emptied as soon as this waits.
  const dropped = new DataTransfer();
  dropped.items.add(event.dataTransfer.files[0]);
  if (!fileField()) await htmx.ajax("GET", opener().getAttribute("hx-get"), { source: opener(), target: dialog });
  if (!fileField()) return;
  fileField().files = dropped.files;
  fileField().form.requestSubmit();
});

dialog.addEventListener("htmx:xhr:progress", ({ detail }) => {
  const shown = dialog.querySelector("[data-upload]");
  if (!shown || !detail.lengthComputable) return;
  shown.hidden = false;
  shown.querySelector("progress").value = detail.loaded / detail.total;
});

function aimDownload() {
  const link = dialog.querySelector("[data-download]");
  if (!link) return;
  const choices = new URLSearchParams(new FormData(link.closest("form")));
  choices.delete("csrfmiddlewaretoken");
  link.search = choices;
}

onRender(aimDownload);

dialog.addEventListener("change", ({ target }) => {
  aimDownload();
  if (target === fileField() && target.files.length) target.form.requestSubmit();
});

// Enter on a choice downloads, as the link would. The form itself has nowhere to go.
dialog.addEventListener("keydown", (event) => {
  const link = dialog.querySelector("[data-download]");
  if (event.key !== "Enter" || !link || !event.target.matches("input")) return;
  event.preventDefault();
  link.click();
});
