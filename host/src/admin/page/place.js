// Keeps the reader's place with each entry of the browser's history, for Back and for a reload.

/** @typedef {{scroll: number, focus: string, focusTop: number, open: string[]}} Place */

const CONTROLS = "a, button, input, summary, section";

history.scrollRestoration = "manual";

/** Returns a name that the element has again when its view is drawn anew. */
function nameOf(/** @type {Element?} */ element) {
  const names = [element?.tagName, element?.getAttribute("href")];
  for (; element; element = element.parentElement) names.push(element.getAttribute("data-key"));
  return JSON.stringify(names);
}

/** Stores the scroll position, the focus and what is open in the present entry. */
export function savePlace() {
  /** @type {Place} */
  const place = {
    scroll: window.scrollY,
    focus: nameOf(document.activeElement),
    focusTop: document.activeElement?.getBoundingClientRect().top ?? 0,
    open: [...document.querySelectorAll("details[open]")].map(nameOf),
  };
  history.replaceState(place, "");
}

/**
 * Goes back to a stored place in the view that has just been drawn.
 * @param {HTMLElement} main
 * @param {Place} place
 */
export function restorePlace(main, { scroll, focus, focusTop, open }) {
  for (const details of main.querySelectorAll("details")) {
    details.open = open.includes(nameOf(details));
  }
  const control = [...main.querySelectorAll(CONTROLS)].find((each) => nameOf(each) === focus);
  (control instanceof HTMLElement ? control : main).focus({ preventScroll: true });
  window.scrollTo(0, scroll);
  // Notes and banners above the control may have come or gone meanwhile.
  if (control && scroll > 0) window.scrollBy(0, control.getBoundingClientRect().top - focusTop);
}

/**
 * Goes to the start of a section, or without one to the start of the view.
 * @param {HTMLElement} main
 * @param {string} key
 */
export function goToStart(main, key) {
  const section = main.querySelector(`section[data-key="${CSS.escape(key)}"]`);
  (section instanceof HTMLElement ? section : main).focus({ preventScroll: true });
  if (section) section.scrollIntoView();
  else window.scrollTo(0, 0);
}
