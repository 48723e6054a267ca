
// The reader's decisions: keep, drop or correct each sample, and download them as a CSV.

const CSV_COLUMNS = ["index", "id", "file", "line", "codes", "decision", "label", "correction"];

// A spreadsheet takes text that starts with one of these signs for a formula, unless a ' leads it.
function csvCell(value) {
  const text = String(value).replace(/[\p{Cc}\u2028\u2029]+/gu, " ");
  const isFormula = /^\s*[=+\-@\uff1d\uff0b\uff0d\uff20]/.test(text);
  return `"${isFormula ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

// The label of a sample, from the first of its rows that holds all of it.
function labelIn(rows) {
  const labels = rows.map((row) => row.querySelector(".label:not([data-cut])"));
  return labels.find(Boolean)?.textContent ?? "";
}

function csvRecord(index, rows, { decision, correction }) {
  const text = (selector) => rows[0].querySelector(selector)?.textContent ?? "";
  const codes = rows.map((row) => row.dataset.code).join(" ");
  const place = [index, text("bdi"), text(".file"), text(".line-number").slice(1)];
  return [...place, codes, decision, labelIn(rows), decision === "correct" ? correction : ""];
}

function download(records) {
  const lines = [CSV_COLUMNS, ...records.map((record) => record.map(csvCell))];
  // Without the byte-order mark, Excel would not read the file as UTF-8.
  const content = ["\ufeff", ...lines.map((cells) => `${cells.join(",")}\r\n`)];
  const href = URL.createObjectURL(new Blob(content, { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: "decisions.csv" }).click();
}

function makeReviewable(section) {
  const key = `ctcaudit ${section.dataset.reviewKey}`;
  const bar = section.querySelector(".review");
  const controls = section.querySelector("template").content;
  const samples = new Map(); // an index to its rows, one for each finding
  let decisions = {}; // an index to { decision, correction }
  let isStored = true;

  // Another tab may show the same report, so every change starts from what is stored.
  function load() {
    try {
      if (isStored) decisions = JSON.parse(localStorage.getItem(key)) ?? {};
    } catch {
      isStored = false;
    }
  }

  function change(index, fields) {
    load();
    decisions[index] = { ...decisions[index], ...fields };
    if (fields.decision === "correct") decisions[index].correction ??= labelIn(samples.get(index));
    try {
      localStorage.setItem(key, JSON.stringify(decisions));
    } catch {
      isStored = false;
    }
    show([index]);
  }

  function decided() {
    return Object.keys(decisions).filter((index) => decisions[index].decision);
  }

  function show(indices) {
    for (const index of indices) {
      const { decision, correction = "" } = decisions[index] ?? {};
      for (const row of samples.get(index)) {
        row.querySelectorAll(".decision button").forEach((b) => (b.ariaPressed = b.value === decision));
        const field = row.querySelector("textarea");
        field.hidden = decision !== "correct";
        if (field.value !== correction) field.value = correction;
      }
    }
    const counts = [decided().length, samples.size].map((count) => count.toLocaleString("en"));
    const warning = isStored ? "" : " This browser does not store them, so download them before you leave.";
    bar.querySelector("p").textContent = `Decided: ${counts.join(" of ")}.${warning}`;
    bar.querySelector("button").disabled = !decided().length;
  }

  for (const row of section.querySelectorAll("tr[data-index]")) {
    const index = row.dataset.index;
    samples.set(index, [...(samples.get(index) ?? []), row]);
    const [buttons, field] = controls.cloneNode(true).children;
    row.querySelector(".sample").append(buttons);
    row.querySelector(".detail").append(field);
    buttons.addEventListener("click", ({ target }) => {
      if (!target.value) return;
      change(index, { decision: target.ariaPressed === "true" ? null : target.value });
      if (!field.hidden) field.focus();
    });
    field.addEventListener("input", () => change(index, { correction: field.value }));
  }
  bar.querySelector("button").addEventListener("click", () => {
    download(decided().map((index) => csvRecord(index, samples.get(index), decisions[index])));
  });

  function refresh() {
    load();
    show(samples.keys());
  }

  window.addEventListener("storage", refresh);
  bar.hidden = !samples.size;
  refresh();
}

document.querySelectorAll("#findings").forEach(makeReviewable);
