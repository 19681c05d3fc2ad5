// Building the page. A string only ever becomes a text node.

export const $ = (selector) => document.querySelector(selector);

/** h("a.button", {href, onclick}, ...children). The attributes are optional, and empty children are skipped. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

const drawn = new WeakMap(); // element -> the JSON of what it shows
const kept = new WeakMap(); // element -> {key, update}

/** Draw a child for each item, leaving alone those that have not changed, so focus, selection and typing survive. */
export function sync(parent, items, draw) {
  const old = new Map([...parent.children].map((child) => [drawn.get(child), child]));
  const focused = parent.contains(document.activeElement) && document.activeElement;
  const children = items.map((item) => {
    const signature = JSON.stringify(item);
    const child = old.get(signature) ?? draw(item);
    old.delete(signature);
    drawn.set(child, signature);
    return child;
  });
  arrange(parent, children);
  if (focused?.href && !focused.isConnected) {
    [...parent.querySelectorAll("a")].find((link) => link.href === focused.href)?.focus({ preventScroll: true });
  }
}

/** The same for one value. Nothing is drawn for a missing one. */
export const show = (parent, value, draw) => sync(parent, value ? [value] : [], draw);

/**
 * For children that can be opened or typed in, and so must outlive a change. `create(item)` is called once for each
 * key, and gives {element, update}. `update(item)` is called every time.
 */
export function syncByKey(parent, items, keyOf, create) {
  const old = new Map([...parent.children].map((child) => [kept.get(child).key, child]));
  const children = items.map((item) => {
    let child = old.get(keyOf(item));
    if (!child) {
      const { element, update } = create(item);
      kept.set((child = element), { key: keyOf(item), update });
    }
    kept.get(child).update(item);
    return child;
  });
  arrange(parent, children);
}

function arrange(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  children.forEach((child, n) => parent.children[n] === child || parent.insertBefore(child, parent.children[n]));
}

const UNSEEN = /((?:(?![ \n\t])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])+)/u;

export const hasUnseen = (text) => UNSEEN.test(text);

/** Text with each invisible, control or bidi character replaced by its code point. */
export function exact(text) {
  const code = (character) => `U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
  return text.split(UNSEEN).map((part, n) => (n % 2 ? h("mark.unseen", [...part].map(code).join(" ")) : part));
}
