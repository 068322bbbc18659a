// The ticks of a base's list. "All that match" holds only while the whole page is ticked.
document.addEventListener("change", ({ target }) => {
  if (!target.matches(".tick")) return;
  const [page, all] = ["tick-page", "tick-all"].map((id) => document.getElementById(id));
  const ticks = [...document.querySelectorAll(".row .tick")];
  if (target === page || target === all) for (const tick of ticks) tick.checked = target.checked;
  const count = ticks.filter((tick) => tick.checked).length;
  page.checked = count === ticks.length;
  page.indeterminate = count > 0 && !page.checked;
  if (all && !page.checked) all.checked = false;
  document.getElementById("selection-actions").hidden = !count;
});
