// Calls `draw` now, and whenever htmx has put something new on the page.
export function onRender(draw) {
  draw();
  for (const name of ["htmx:afterSwap", "htmx:oobAfterSwap"]) document.addEventListener(name, () => draw());
}
