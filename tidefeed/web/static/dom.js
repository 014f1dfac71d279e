// Everything on the page is made here, from nodes and text. No string is ever read as HTML.

export function node(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return made;
}

export const byId = (id) => document.getElementById(id);
export const quiet = (...children) => node("p", "quiet", children);
export const tag = (text, kind = "") => node("span", `tag ${kind}`, text);
export const theirs = (text) => node("bdi", "", String(text));
export const count = (number) => Math.round(number).toLocaleString("en");
export const percent = (share) => `${(100 * share).toFixed(1)}%`;
export const moment = (seconds) => new Date(seconds * 1000).toLocaleString("sv"); // year first, in local time

export function table(heads, rows, otherwise) {
  if (!rows.length) return quiet(otherwise);
  const row = (cell, values) => node("tr", "", values.map((value) => node(cell, "", value)));
  return node("table", "", node("thead", "", row("th", heads)), node("tbody", "", rows.map((each) => row("td", each))));
}

// Left alone when nothing has changed, so that a selection survives the next refresh.
export function show(id, ...children) {
  const old = byId(id);
  const fresh = old.cloneNode();
  fresh.append(...children.flat());
  if (!fresh.isEqualNode(old)) old.replaceChildren(...fresh.childNodes);
}

export async function fetchJson(path, options) {
  // `fetch` refuses a URL with a password in it, which a relative one would take from the page's.
  const response = await fetch(new URL(path, location.origin + location.pathname), options);
  const body = await response.json();
  if (!response.ok) throw new Error(body.error);
  return body;
}
