"use strict";

// Filtering and sorting of the page's tables.

const collator = new Intl.Collator(undefined, { numeric: true });

function unfold(button) {
  button.nextElementSibling.hidden = false;
  button.remove();
}

// Whether an element's lower-case text has every word of a query. Folded hits are then shown.
function matches(element, text, query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  if (!words.every((word) => text.includes(word))) return false;
  for (const button of element.querySelectorAll(".fold")) {
    const folded = button.nextElementSibling.textContent.toLowerCase();
    if (words.some((word) => word.length > 2 && folded.includes(word))) unfold(button);
  }
  return true;
}

function makeFilterable(section) {
  const search = section.querySelector("input[type=search]");
  const rows = [...section.querySelectorAll("tbody tr")];
  // The text includes what is folded away.
  const texts = rows.map((row) => [...row.cells].map((c) => c.textContent).join(" ").toLowerCase());

  function filter() {
    rows.forEach((row, number) => (row.hidden = !matches(row, texts[number], search.value)));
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
