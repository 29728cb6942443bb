"use strict";

// Hebrew, Arabic and the other scripts that are written from right to left.
const RIGHT_TO_LEFT = /[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\u{10800}-\u{10fff}\u{1e800}-\u{1efff}]/u;

// Text in which each right-to-left name stands alone, so that it cannot reorder the words around it.
function isolated(text) {
  if (!RIGHT_TO_LEFT.test(text)) return text;
  const whole = document.createElement("span");
  for (const part of text.split(/([\s/:,;()]+)/)) {
    if (RIGHT_TO_LEFT.test(part)) whole.appendChild(document.createElement("bdi")).append(part);
    else whole.append(part);
  }
  whole.normalize();
  return whole;
}

// All text enters the page through here, as text nodes, so no name can become markup.
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.map((child) => (typeof child === "string" ? isolated(child) : child)));
  return made;
}

// The same for the text that the page was written with.
{
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  const found = [];
  while (walker.nextNode()) {
    const text = walker.currentNode;
    if (!text.parentElement.matches("script") && RIGHT_TO_LEFT.test(text.data)) found.push(text);
  }
  for (const text of found) text.replaceWith(isolated(text.data));
}

// The controls' values are kept in the tab's history. On Back a browser would put them back by
// itself, but only after the page had been drawn without them.
const choices = {
  controls: new Map(),

  keep(name, control, changed) {
    control.setAttribute("autocomplete", "off");
    const [first, saved] = [control.value, history.state?.[name]];
    if (saved !== undefined) control.value = saved;
    if (control.selectedIndex === -1) control.value = first;
    this.controls.set(name, control);
    control.addEventListener("input", () => {
      changed();
      this.save();
    });
  },

  save() {
    history.replaceState(Object.fromEntries([...this.controls].map(([name, control]) => [name, control.value])), "");
  },
};
addEventListener("hashchange", () => choices.save());

// Paper cannot open what is folded.
{
  let folded = [];
  addEventListener("beforeprint", () => {
    folded = [...document.querySelectorAll("details:not([open])")];
    for (const each of folded) each.open = true;
  });
  addEventListener("afterprint", () => {
    for (const each of folded) each.open = false;
  });
}
