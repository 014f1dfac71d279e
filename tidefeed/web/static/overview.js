import { byId, count, fetchJson, moment, node, percent, show, table, tag, theirs } from "./dom.js";

const REFRESH_MS = 2000;
const COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8c8c8c"];
const CHARTS = { traffic: "", latency: "", lag: "", click_rate: "%", return_rate: "%" };

// Plotly reads tags in labels.
const label = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;");

function draw(id, traces, xaxis, unit, otherwise) {
  const ink = getComputedStyle(byId("clock")).color;
  const axis = { gridcolor: "rgba(128, 128, 128, 0.2)", zeroline: false, automargin: true, fixedrange: true, ticklabelstandoff: 4 };
  const empty = !traces.some((trace) => trace.y.some((value) => value !== null));
  const formats = unit ? { tickformat: ".3~%", hoverformat: ".2%" } : { hoverformat: ",.3~r" };
  const layout = {
    margin: { l: 40, r: 8, t: 4, b: 24 },
    paper_bgcolor: "rgba(0, 0, 0, 0)",
    plot_bgcolor: "rgba(0, 0, 0, 0)",
    font: { color: ink, size: 11, family: "system-ui, sans-serif" },
    colorway: COLOURS,
    hovermode: "x",
    bargap: 0.08,
    showlegend: traces[0]?.type !== "bar",
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    uirevision: id,
    xaxis: { ...axis, ...xaxis, visible: !empty },
    yaxis: { ...axis, ...formats, rangemode: "tozero", visible: !empty },
    annotations: empty ? [{ text: otherwise, showarrow: false, xref: "paper", yref: "paper" }] : [],
  };
  return Plotly.react(id, empty ? [] : traces, layout, { displayModeBar: false, responsive: true });
}

function drawSeries(series) {
  const x = series.times.map(moment);
  return Object.entries(CHARTS).map(([id, unit]) => {
    const traces = Object.entries(series[id]).map(([name, y]) => {
      const mode = y.filter((value) => value !== null).length < 10 ? "lines+markers" : "lines";
      return { x, y, name: label(name), mode, line: { width: 1.6 }, marker: { size: 4 } };
    });
    return draw(id, traces, { type: "date", nticks: 4, tickangle: 0 }, unit, unit ? "No list has closed yet" : "Nothing yet");
  });
}

function drawActiveness(found) {
  const y = found?.sampled ? found.shares : [];
  const x = y.map((_, bin) => (bin + 0.5) / y.length);
  const users = found && (found.sampled < found.users ? `${count(found.sampled)} of about ` : "") + count(found.users);
  show("sampled", found ? `${users} users${found.whole ? "" : " so far"}` : "");
  return draw("activeness", [{ type: "bar", x, y }], { range: [0, 1] }, "%", found ? "No users yet" : "Reading profiles");
}

function estimate({ value, low, high, verdict }, format) {
  const interval = node("small", "", low === null ? "" : ` ${format(low)} to ${format(high)} `);
  return [format(value), interval, verdict && tag(verdict, verdict)];
}

function showStatus(status) {
  const { requests, shown, clicks, returns, dead_letters } = status.totals;
  const totals = { Requests: requests, "Items shown": shown, Clicks: clicks, Returns: returns, "Dead letters": dead_letters };
  show("totals", Object.entries(totals).map(([name, value]) => node("div", "", node("dt", "", name), node("dd", "", count(value)))));
  const workers = Object.entries(status.workers).map(([role, number]) => `${number} ${role}`).join(", ");
  const clock = status.clock ? ` · windows closed up to ${moment(status.clock)}` : "";
  show("clock", workers + clock + (status.driven_clock ? " (driven clock)" : ""));
  const arms = status.arms.map((arm) => [
    arm.surface,
    arm.arm,
    count(arm.users),
    estimate(arm.click_rate, percent),
    estimate(arm.reward, (value) => value.toFixed(2)),
    estimate(arm.return_rate, percent),
  ]);
  const heads = ["Surface", "Arm", "Users", "Click rate", "Reward for each user", "Return rate"];
  show("arms", table(heads, arms, "No list has closed yet."));
}

function showVersions(versions, models) {
  const rows = versions.map((each) => [
    each.surface,
    each.model,
    [`${each.version} `, models[each.surface]?.serving === each.version && tag("serving", "better"), each.pinned && tag("pinned")],
    moment(each.created),
    count(each.lists),
    each.checks,
  ]);
  show("versions", table(["Surface", "Model", "Version", "Published", "Lists learned", "Checks"], rows, "No version has been published yet."));
}

const showNotes = (notes) => show("notes", notes.map((note) => node("li", "", note)));

async function refresh() {
  try {
    const { status, series, activeness, versions, letters } = await fetchJson(`dashboard/overview?seconds=${byId("span").value}`);
    showNotes(status?.notes ?? ["Kafka cannot be reached, so these figures are old."]);
    if (status) showStatus(status);
    showVersions(versions, status?.models ?? {});
    const refused = letters.map((each) => [moment(each.at), theirs(each.reason), node("code", "", each.payload)]);
    show("letters", table(["Time", "Reason", "Start of the record"], refused, "None."));
    await Promise.all([...drawSeries(series), drawActiveness(activeness)]);
  } catch (error) {
    showNotes([`The web role does not answer (${error.message}), so these figures are old.`]);
  }
}

byId("span").addEventListener("change", refresh);
await refresh();
for (;;) {
  await new Promise((resume) => setTimeout(resume, REFRESH_MS));
  if (!document.hidden) await refresh();
}
