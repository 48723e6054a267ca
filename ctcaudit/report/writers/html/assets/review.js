
// The list of samples under review: the current one, the keys, and the filters.

const ORDERS = {
  worst: () => 0,
  index: (a, b) => a.row.index - b.row.index,
  id: (a, b) => collator.compare(a.row.id, b.row.id),
  needs: (a, b) => b.card.dataset.needs - a.card.dataset.needs,
};

function makeReviewable(section) {
  const csv = JSON.parse(section.dataset.csv);
  const controls = Object.fromEntries([...section.querySelectorAll("[name]")].map((e) => [e.name, e]));
  const codeBoxes = [...section.querySelectorAll(".chips input")];
  const worstFirst = [...section.querySelectorAll("article")].map((card) => ({
    ...JSON.parse(card.dataset.sample),
    card,
    searched: card.textContent.toLowerCase(),
    spans: [...card.querySelectorAll(".spans li")],
    span: 0,
    canBeDecided: Boolean(card.querySelector(".decision")),
  }));
  const places = storage(() => sessionStorage);
  const changes = []; // [sample, its earlier decision], for undo
  let samples = worstFirst;
  let current;

  const isUndecided = (sample) => sample.canBeDecided && !sample.state.decision;

  function draw(sample) {
    const { card, state } = Object.assign(sample, { state: decisionOf(sample) });
    const corrects = state.decision === "correct";
    card.dataset.decision = state.decision ?? "";
    card.querySelectorAll(".decision button").forEach((b) => (b.ariaPressed = b.value === state.decision));
    sample.spans.forEach((item, n) => {
      item.classList.toggle("chosen", n === sample.span);
      item.querySelector(".take")?.setAttribute("aria-pressed", Boolean(corrects && state.taken?.includes(n)));
    });
    if (corrects) sample.field ??= addField(sample);
    if (sample.field) sample.field.hidden = !corrects;
    if (corrects && sample.field.value !== state.correction) sample.field.value = state.correction;
  }

  function drawProgress(notice = "") {
    const all = samples.filter((sample) => sample.canBeDecided).length;
    const decided = all - samples.filter(isUndecided).length;
    const warning = stored.works ? "" : "This browser does not store them: download before you leave.";
    const counts = [decided, all].map((count) => count.toLocaleString("en")).join(" of ");
    section.querySelector("[role=status]").textContent = `Decided: ${counts}. ${notice || warning}`.trim();
    section.querySelector(".download").disabled = !decided && !csv.others.length && !samples.some((s) => s.given);
  }

  function save(sample, state) {
    setDecision(sample, state);
    draw(sample);
    drawProgress();
  }

  function change(sample, state) {
    changes.push([sample, sample.state]);
    save(sample, state);
  }

  // What was typed is kept under another decision too, so that a slip does not lose it.
  function decide(sample, decision) {
    const correction = sample.state.correction ?? sample.text ?? sample.row.label;
    if (decision === "keep" && sample.text !== undefined) {
      // The card shows an earlier correction as its label, so that is what is kept.
      return change(sample, { decision: "correct", correction: sample.text });
    }
    change(sample, { ...sample.state, decision, ...(decision === "correct" && { correction }) });
    if (decision !== "correct") return;
    sample.field.focus({ preventScroll: true });
    bringIntoView();
  }

  // Takes the model's reading for a span, or gives it back. Returns whether that was possible.
  function take(sample, number) {
    if (!sample.canBeDecided || !sample.edits[number]) return false;
    const state = withReading(sample, sample.state, number);
    sample.span = number;
    if (state) change(sample, state);
    else drawProgress("That place was edited; press c to type there.");
    bringIntoView();
    return Boolean(state);
  }

  // Unlike the button, the key never gives a reading back, so pressing it twice loses nothing.
  function takeAndGoOn() {
    const sample = current;
    const isTaken = (n) => sample.state.decision === "correct" && sample.state.taken?.includes(n);
    if (!sample.canBeDecided || !sample.edits.length) return;
    if (sample.edits[sample.span] && !isTaken(sample.span) && !take(sample, sample.span)) return;
    const next = sample.edits.findIndex((edit, n) => n > sample.span && edit && !isTaken(n));
    if (next < 0) return goToUndecided();
    sample.span = next;
    draw(sample);
    sample.spans[next].scrollIntoView({ block: "nearest" });
  }

  function addField(sample) {
    const field = section.querySelector("template").content.firstChild.cloneNode(true);
    field.addEventListener("input", () => {
      save(sample, { ...sample.state, correction: field.value });
      bringIntoView();
    });
    field.addEventListener("keydown", (event) => {
      if (event.isComposing || !["Enter", "Escape"].includes(event.key)) return;
      event.preventDefault();
      const finishes = event.key === "Enter";
      if (sample.state.correction === sample.row.label) {
        const earlier = changes.findLast(([each]) => each === sample)?.[1] ?? {};
        save(sample, finishes ? { decision: "keep" } : earlier);
      }
      sample.card.focus({ preventScroll: true });
      if (finishes) goToUndecided();
    });
    return sample.card.appendChild(field);
  }

  function bringIntoView() {
    current?.card.scrollIntoView({ block: "nearest" });
  }

  function isInView(card) {
    const { top, bottom } = card.getBoundingClientRect();
    return bottom > section.querySelector(".progress").getBoundingClientRect().bottom + 40 && top < innerHeight - 40;
  }

  function choose(sample) {
    if (sample !== current) stopPlaying();
    current?.card.classList.remove("current");
    current = sample;
    current?.card.classList.add("current");
    const settings = Object.values(controls).map((e) => [e.name, e.type === "checkbox" ? e.checked : e.value]);
    places.set(location.pathname, { key: current?.key, settings });
  }

  // A decided sample leaves the list of the undecided only when the user moves on. Otherwise the
  // second click of a double click would land on the next sample.
  function goTo(sample) {
    choose(sample);
    filter();
    sample.card.focus({ preventScroll: true });
    bringIntoView();
  }

  function goToUndecided() {
    const place = samples.indexOf(current) + 1;
    const onward = [...samples.slice(place), ...samples.slice(0, place)];
    const next = onward.find((sample) => isUndecided(sample) && !sample.card.hidden);
    if (next) goTo(next);
    else drawProgress("None is left here; press w to download.");
  }

  function step(direction) {
    const shown = samples.filter((sample) => !sample.card.hidden);
    const next = shown[shown.indexOf(current) + direction];
    if (next) goTo(next);
    return Boolean(next);
  }

  function stepSpan(direction) {
    const count = current.spans.length;
    if (!count) return;
    current.span = (current.span + direction + count) % count;
    draw(current);
    current.spans[current.span].scrollIntoView({ block: "nearest" });
    current.spans[current.span].querySelector(".play")?.click();
  }

  function filter(keepsCurrent = true) {
    const codes = codeBoxes.filter((box) => box.checked).map((box) => box.name);
    for (const sample of samples) {
      const isWanted =
        (!codes.length || sample.row.codes.split(" ").some((code) => codes.includes(code))) &&
        (!controls.undecided.checked || isUndecided(sample)) &&
        matches(sample.card, sample.searched, controls.search.value);
      sample.card.hidden = !isWanted && !(keepsCurrent && sample === current);
    }
    const shown = samples.filter((sample) => !sample.card.hidden);
    section.querySelector("output").value = shown.length < samples.length ? `${shown.length} shown` : "";
    return shown;
  }

  function arrange(wanted) {
    const ordered = worstFirst.toSorted(ORDERS[controls.order.value]);
    if (ordered.some((sample, n) => sample !== samples[n])) {
      section.querySelector(".cards").replaceChildren(...ordered.map((sample) => sample.card));
    }
    samples = ordered;
    const shown = filter(false);
    choose(shown.includes(wanted) ? wanted : (shown.find(isUndecided) ?? shown[0]));
  }

  function downloadAll() {
    const rows = worstFirst.filter((sample) => sample.state.decision).map(({ row, state }) => ({
      ...row,
      decision: state.decision,
      correction: state.decision === "correct" ? state.correction : "",
    }));
    download(csv.columns, [...csv.others, ...rows.sort((a, b) => a.index - b.index)]);
    section.querySelector("#apply")?.scrollIntoView({ block: "nearest" });
  }

  function undo() {
    if (!changes.length) return;
    const [sample, earlier] = changes.pop();
    save(sample, earlier);
    goTo(sample);
  }

  function decideAndGoOn(decision) {
    if (current.canBeDecided) decide(current, decision);
    goToUndecided();
  }

  const PAGE_KEYS = {
    n: goToUndecided,
    u: undo,
    w: () => section.querySelector(".download").click(),
    f: () => controls.undecided.click(),
    "/": () => controls.search.focus(),
  };
  const SAMPLE_KEYS = {
    k: () => decideAndGoOn("keep"),
    d: () => decideAndGoOn("drop"),
    c: () => current.card.querySelector("[value=correct]") && decide(current, "correct"),
    t: takeAndGoOn,
    p: () => (current.card.querySelector(".play, .line")?.click(), bringIntoView()),
    s: () => stepSpan(0),
    ArrowLeft: () => stepSpan(-1),
    ArrowRight: () => stepSpan(1),
    ArrowUp: () => step(-1),
    ArrowDown: () => step(1),
  };

  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
    if (event.key === "Enter" && current) {
      if (event.target === current.card) goToUndecided();
      if (event.target === controls.search) goTo(current);
    }
    if (event.target.matches("textarea, select, [type=search]")) return;
    // On a keyboard without Latin letters, a key counts by its position.
    const typed = /^[ -~]+$/.test(event.key) ? event.key : event.code.replace("Key", "");
    const key = typed.length === 1 ? typed.toLowerCase() : typed;
    const isArrow = key.startsWith("Arrow");
    if (key in PAGE_KEYS) {
      if (!event.repeat) PAGE_KEYS[key]();
    } else if (!(key in SAMPLE_KEYS) || !current) {
      return;
    } else if (!isInView(current.card)) {
      if (isArrow) return; // they scroll the rest of the page
      goTo(current); // nothing is decided unseen
    } else if (isArrow) {
      if (SAMPLE_KEYS[key]() === false) return;
    } else if (!event.repeat) {
      SAMPLE_KEYS[key]();
    }
    event.preventDefault();
  });

  for (const sample of samples) {
    draw(sample);
    for (const type of ["focusin", "pointerdown"]) sample.card.addEventListener(type, () => choose(sample));
    sample.card.addEventListener("click", ({ target, detail }) => {
      if (detail > 1) return; // the second click of a double click
      if (target.matches(".take")) take(sample, sample.spans.indexOf(target.parentElement));
      if (!target.matches(".decision button")) return;
      const takesBack = target.ariaPressed === "true" && detail === 1 && target.value !== "correct";
      decide(sample, takesBack ? undefined : target.value);
    });
  }
  for (const control of Object.values(controls)) {
    control.addEventListener("input", () => {
      arrange(control === controls.undecided ? current : null);
      if (control === controls.undecided) bringIntoView();
    });
  }
  section.querySelector(".download").addEventListener("click", downloadAll);
  window.addEventListener("storage", () => (samples.forEach(draw), drawProgress())); // another tab

  const place = places.get(location.pathname);
  for (const [name, value] of place?.settings ?? []) {
    if (controls[name]) controls[name][typeof value === "boolean" ? "checked" : "value"] = value;
  }
  const resumed = samples.find((sample) => sample.key === place?.key);
  arrange(resumed);
  drawProgress();
  if (current && (section.dataset.first || (resumed && resumed !== samples[0]))) {
    history.scrollRestoration = "manual";
    goTo(current);
  }
}

document.querySelectorAll("#review").forEach(makeReviewable);
