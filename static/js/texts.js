// What the scripts say, in the page's language. The texts are in memorybase/dashboard/appearance.py.
const texts = JSON.parse(document.getElementById("texts").textContent);

export const say = (name, values = {}) => texts[name].replace(/\{(\w+)\}/g, (_, slot) => values[slot]);
