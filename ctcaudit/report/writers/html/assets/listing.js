"use strict";

// Filtering and sorting of the page's tables.

const collator = new Intl.Collator(undefined, { numeric: true });

function unfold(button) {
  button.nextElementSibling.hidden = false;
  button.remove();
}

function makeFilterable(section) {
  const search = section.querySelector("input[type=search]");
  const rows = [...section.querySelectorAll("tbody tr")];
  // The text includes what is folded away.
  const texts = rows.map((row) => [...row.cells].map((c) => c.textContent).join(" ").toLowerCase());

  function filter() {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const codes = [...section.querySelectorAll(".chip :checked")].map((box) => box.value);
    rows.forEach((row, number) => {
      const wanted = !codes.length || codes.includes(row.dataset.code);
      row.hidden = !(wanted && words.every((word) => texts[number].includes(word)));
    });
    section.querySelectorAll("tr[hidden] audio").forEach((audio) => audio.pause());
    for (const button of section.querySelectorAll("tr:not([hidden]) .fold")) {
      const folded = button.nextElementSibling.textContent.toLowerCase();
      if (words.some((word) => word.length > 2 && folded.includes(word))) unfold(button);
    }
    const shown = rows.filter((row) => !row.hidden).length;
    section.querySelector("output").value = shown < rows.length ? `${shown} of ${rows.length}` : "";
  }

  section.querySelector(".bar").addEventListener("input", () => {
    filter();
    section.querySelector(".scroll").scrollTop = 0;
  });
  // After Back, the browser refills the controls without an input event.
  window.addEventListener("pageshow", () => setTimeout(filter));
}

function makeSortable(section) {
  const headers = [...section.querySelectorAll("th")];
  const body = section.querySelector("tbody");
  const worstFirst = [...body.rows];
  const nextOrder = { null: "ascending", ascending: "descending", descending: null };

  function sorted(column, sign) {
    const compare = headers[column].classList.contains("number")
      ? (a, b) => Number(a) - Number(b) || 0
      : collator.compare;
    const keyed = worstFirst.map((row) => {
      const cell = row.cells[column];
      return { row, key: cell.dataset.value ?? cell.textContent };
    });
    // Empty cells go last in both directions, and equal ones stay worst first.
    keyed.sort((a, b) => (a.key === "") - (b.key === "") || sign * compare(a.key, b.key));
    return keyed.map((entry) => entry.row);
  }

  headers.forEach((header, column) => {
    header.addEventListener("click", () => {
      const order = nextOrder[header.ariaSort];
      headers.forEach((other) => (other.ariaSort = other === header ? order : null));
      body.replaceChildren(...(order ? sorted(column, order === "ascending" ? 1 : -1) : worstFirst));
      section.querySelector(".scroll").scrollTop = 0;
    });
  });
}

document.querySelectorAll(".listing").forEach(makeFilterable);
document.querySelectorAll(".listing").forEach(makeSortable);
document.querySelectorAll(".fold").forEach((button) => button.addEventListener("click", () => unfold(button)));
