"use strict";

const collator = new Intl.Collator(undefined, { numeric: true });

function isPressed(button) {
  return button.getAttribute("aria-pressed") === "true";
}

function makeFilterable(section) {
  const search = section.querySelector("input");
  const chips = [...section.querySelectorAll(".chip")];
  const rows = [...section.querySelectorAll("tbody tr")];
  const texts = rows.map((row) => [...row.cells].map((c) => c.textContent).join(" ").toLowerCase());

  function filter() {
    const words = search.value.toLowerCase().split(/\s+/);
    const codes = chips.filter(isPressed).map((chip) => chip.dataset.code);
    rows.forEach((row, number) => {
      const wanted = !codes.length || codes.includes(row.dataset.code);
      row.hidden = !(wanted && words.every((word) => texts[number].includes(word)));
    });
    const shown = rows.filter((row) => !row.hidden).length;
    section.querySelector("output").value = shown < rows.length ? `${shown} of ${rows.length}` : "";
  }

  search.addEventListener("input", filter);
  for (const chip of chips) {
    chip.addEventListener("click", () => {
      chip.setAttribute("aria-pressed", !isPressed(chip));
      filter();
    });
  }
}

function makeSortable(table) {
  const headers = [...table.querySelectorAll("th")];
  const body = table.tBodies[0];
  headers.forEach((header, column) => {
    header.addEventListener("click", () => {
      const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      headers.forEach((other) => other.removeAttribute("aria-sort"));
      header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      const compare = header.classList.contains("number")
        ? (a, b) => Number(a) - Number(b) || 0
        : collator.compare;
      const keyed = [...body.rows].map((row) => {
        const cell = row.cells[column];
        return { row, key: cell.dataset.value ?? cell.textContent };
      });
      // Empty cells go last in both directions.
      keyed.sort((a, b) => (a.key === "") - (b.key === "") || sign * compare(a.key, b.key));
      body.replaceChildren(...keyed.map((entry) => entry.row));
    });
  });
}

function makePlayable(button) {
  const audio = button.nextElementSibling;
  button.addEventListener("click", () => {
    const start = audio.paused;
    document.querySelectorAll("audio").forEach((other) => other.pause());
    if (start) {
      audio.currentTime = 0;
      audio.play().catch(() => {}); // a failure also arrives as the event below
    }
  });
  audio.addEventListener("play", () => button.setAttribute("aria-pressed", true));
  audio.addEventListener("pause", () => button.setAttribute("aria-pressed", false));
  audio.addEventListener("error", () => button.replaceWith("This browser cannot play it."));
}

document.querySelectorAll(".listing").forEach(makeFilterable);
document.querySelectorAll(".listing table").forEach(makeSortable);
document.querySelectorAll(".play").forEach(makePlayable);
