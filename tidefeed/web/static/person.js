import { byId, count, fetchJson, moment, node, quiet, show, table, tag, theirs } from "./dom.js";

const RECENT_CLICKS = 8;
const decimal = (value) => (value === null ? "none" : value.toFixed(3));
const own = (names, key) => (Object.hasOwn(names, key) ? names[key] : null); // an id may be "constructor"
const joined = (parts, between) => parts.map((part, index) => [index ? between : "", part]);
const pairs = (values) => joined(Object.entries(values).map(([name, value]) => theirs(`${name}: ${value}`)), ", ");

function named(person, id) {
  const [title, category] = [own(person.titles, id), own(person.categories, id)];
  const details = [title && id, category].filter(Boolean).map(theirs);
  return [theirs(title ?? id), details.length > 0 && node("small", "", " ", joined(details, " · "))];
}

const how = (item) => tag(item.how, item.how === "ad" ? "ad" : "");
const outcome = (item) =>
  item.kinds.length ? item.kinds.map((kind) => tag(kind, "reaction")) : node("small", "", item.shown ? "skipped" : "not shown");

function asRows(person, list) {
  const rows = list.items.map((item, slot) => [
    slot,
    named(person, item.item_id),
    how(item),
    decimal(item.score),
    decimal(item.propensity),
    node("small", "", item.facts.join("; ")),
    outcome(item),
  ]);
  const heads = ["Slot", "Item", "Chosen", "Score", "Propensity", "Known at the time", "Outcome"];
  return node("div", "scroll", table(heads, rows, "The list was empty."));
}

function asGrid(person, list) {
  const cells = list.items.map((item) =>
    node(
      "div",
      "cell",
      node("p", "", named(person, item.item_id)),
      node("p", "", how(item), outcome(item)),
      quiet(`score ${decimal(item.score)}, propensity ${decimal(item.propensity)}`),
      node("small", "", item.facts.join("; ")),
    ),
  );
  const page = node("div", "page", cells);
  page.style.gridTemplateColumns = `repeat(${list.columns}, minmax(160px, 1fr))`;
  return page;
}

function listed(person, list) {
  return node(
    "article",
    "",
    node("h3", "", `${moment(list.ts)} on ${list.surface}`, node("small", "", " request ", theirs(list.request_id))),
    quiet(joined([`arm ${list.arm}, ${list.model} version ${list.version}`, ...list.facts, ...pairs(list.context).map((pair) => pair[1])], " · ")),
    (list.columns ? asGrid : asRows)(person, list),
  );
}

function profiled(person) {
  const { activeness, visits, clicks, older_clicks, shown, older_shown, merged_from } = person.profile;
  const recent = clicks.slice(-RECENT_CLICKS).reverse().map((click) => named(person, click.item_id));
  const figures = [
    `activeness ${activeness.toFixed(2)}`,
    `recent visits ${visits.length}`,
    `items shown ${count(shown.length + older_shown)}`,
    `clicks ${count(clicks.length + older_clicks)}`,
  ];
  const line = (name, parts) => parts.length > 0 && node("p", "", node("span", "quiet", `${name} `), parts);
  return node(
    "article",
    "",
    node("h3", "", theirs(person.user_id)),
    quiet(figures.join(" · ")),
    line("Features", pairs(person.features)),
    line("Merged from", joined(merged_from.map(theirs), ", ")),
    line("Last clicks", joined(recent, ", ")),
  );
}

function described(person) {
  const partial = person.unsearched.map((topic) => quiet(`There was no time to search all of the ${topic} topic; \`tidefeed user\` takes the time.`));
  if (person.forgotten) return [quiet("This user is forgotten, and nothing is kept about them.")];
  if (!person.profile) return [quiet("No profile was found for this user."), ...partial];
  const lists = person.lists.length ? person.lists.map((list) => listed(person, list)) : [quiet("No recent list was found.")];
  return [profiled(person), ...lists, ...partial];
}

byId("lookup").addEventListener("submit", async (event) => {
  event.preventDefault();
  const button = event.target.querySelector("button");
  const body = JSON.stringify({ user_id: byId("user").value });
  button.disabled = true;
  show("person", quiet("Searching…"));
  try {
    show("person", described(await fetchJson("dashboard/user", { method: "POST", headers: { "Content-Type": "application/json" }, body })));
  } catch (error) {
    show("person", quiet(`The look-up failed: ${error.message}`));
  }
  button.disabled = false;
});
