
// The decision about each sample: how it is stored, edited and written to decisions.csv.
// A decision is { decision, correction, taken }, where `taken` lists the spans whose reading it has.

// Without the browser's storage, which a private window may refuse, values last until a reload.
function storage(open) {
  const memory = new Map();
  const store = {
    works: true,
    get(key) {
      try {
        return memory.get(key) ?? JSON.parse(open().getItem(`ctcaudit ${key}`));
      } catch {
        store.works = false;
        return null;
      }
    },
    set(key, value) {
      try {
        open().setItem(`ctcaudit ${key}`, JSON.stringify(value));
        memory.delete(key);
      } catch {
        store.works = false;
        memory.set(key, value);
      }
    },
  };
  return store;
}

const stored = storage(() => localStorage);

function givenDecision({ given }) {
  return given ? { decision: given.decision, correction: given.correction } : null;
}

// A decision from --decisions holds until it is changed on a page that was made with it.
function decisionOf(sample) {
  const [own, given] = [stored.get(sample.key), givenDecision(sample)];
  return own && (!given || own.replaces === JSON.stringify(given)) ? own : (given ?? {});
}

function setDecision(sample, { decision, correction, taken }) {
  const replaces = JSON.stringify(givenDecision(sample));
  stored.set(sample.key, { decision, correction, taken, replaces });
}

// The decision after taking the model's reading for a span, or giving it back. It is null if the
// user has edited that place, since its bounds are then unknown. Offsets count code points.
function withReading(sample, { decision, correction, taken = [] }, number) {
  const base = Array.from(sample.text ?? sample.row.label);
  if (decision !== "correct") [correction, taken] = [base.join(""), []];
  const piece = (n, isTaken) => {
    const [start, stop, reading] = sample.edits[n];
    return isTaken ? Array.from(reading) : base.slice(start, stop);
  };
  const numbers = [...sample.edits.keys()].filter((n) => n === number || taken.includes(n));
  numbers.sort((a, b) => sample.edits[a][0] - sample.edits[b][0] || a - b);
  let [expected, position, start, stop] = [[], 0, 0, 0];
  for (const n of numbers) {
    if (sample.edits[n][0] < position) return null;
    expected = expected.concat(base.slice(position, sample.edits[n][0]));
    if (n === number) start = expected.length;
    expected = expected.concat(piece(n, taken.includes(n)));
    if (n === number) stop = expected.length;
    position = sample.edits[n][1];
  }
  expected = expected.concat(base.slice(position));
  const actual = Array.from(correction);
  let shift = 0;
  if (!correction.startsWith(expected.slice(0, stop).join(""))) {
    if (!correction.endsWith(expected.slice(start).join(""))) return null;
    shift = actual.length - expected.length;
  }
  const takes = !taken.includes(number);
  const parts = [actual.slice(0, start + shift), piece(number, takes), actual.slice(stop + shift)];
  correction = parts.flat().join("");
  taken = takes ? [...taken, number] : taken.filter((n) => n !== number);
  return correction === sample.row.label ? {} : { decision: "correct", correction, taken };
}

// A spreadsheet takes these signs for a formula unless a ' leads them. The reader removes one '.
function csvCell(value = "") {
  return `"${/^'*[=+@\t\r-]/.test(value) ? "'" : ""}${value.replaceAll('"', '""')}"`;
}

function download(columns, rows) {
  const lines = [columns, ...rows.map((row) => columns.map((name) => csvCell(row[name])))];
  // Without the byte-order mark, Excel would not read the file as UTF-8.
  const content = ["\ufeff", ...lines.map((cells) => `${cells.join(",")}\r\n`)];
  const href = URL.createObjectURL(new Blob(content, { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: "decisions.csv" }).click();
}
