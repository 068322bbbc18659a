// A button with data-reveal-all presses each button of masked text that can be seen in its panel.
document.addEventListener("click", ({ target }) => {
  const panel = target.closest("[data-reveal-all]")?.closest(".panel");
  const buttons = [...(panel?.querySelectorAll(".masked:not(details:not([open]) *)") ?? [])];
  // This button goes with the last of them. The first hands its focus on to its text.
  buttons[0]?.focus({ preventScroll: true });
  for (const button of buttons) button.click();
});
