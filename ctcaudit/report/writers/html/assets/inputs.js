
// Playing a sample's sound, and enlarging its image.

// CTC places a word only roughly, and a word alone is hard to recognise.
const SPAN_CONTEXT_SECONDS = 0.4;

let playing;

function stopPlaying() {
  playing?.pause();
}

function makePlayable(audio) {
  const number = audio.previousElementSibling.dataset.sound;
  const buttons = [...audio.closest("article").querySelectorAll(`[data-sound="${number}"]`)];
  let end = Infinity;
  let timer;

  function stopAtEnd() {
    clearTimeout(timer);
    const left = end - audio.currentTime;
    if (left <= 0) audio.pause();
    else if (left < Infinity && !audio.paused) timer = setTimeout(stopAtEnd, 1000 * left);
  }

  for (const button of buttons) {
    button.addEventListener("click", () => {
      const wasPlaying = button.ariaPressed === "true";
      stopPlaying();
      playing = audio;
      buttons.forEach((other) => (other.ariaPressed = other === button && !wasPlaying));
      if (wasPlaying) return;
      audio.currentTime = Math.max(0, Number(button.dataset.start ?? 0) - SPAN_CONTEXT_SECONDS);
      end = Number(button.dataset.end ?? Infinity) + SPAN_CONTEXT_SECONDS;
      audio.play().catch(() => {}); // a failure also arrives as the error event
    });
  }
  audio.addEventListener("playing", stopAtEnd);
  audio.addEventListener("pause", () => {
    if (audio.paused) buttons.forEach((button) => (button.ariaPressed = false));
  });
  audio.addEventListener("error", () => {
    buttons.forEach((button) => Object.assign(button, { disabled: true, ariaPressed: false }));
    audio.replaceWith(" This browser cannot play it.");
  });
}

// Scrolls a line image so that the point at this share of its width is in the middle.
function centre(line, share) {
  line.parentElement.scrollLeft = share * line.offsetWidth - line.parentElement.clientWidth / 2;
}

function worstPlace(line) {
  const box = line.querySelector(".box");
  return box ? (box.offsetLeft + box.offsetWidth / 2) / line.offsetWidth : 0;
}

// A row loses its scroll position when it is hidden or moved, so each image is centred as it appears.
const appearing = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    const line = target.firstElementChild;
    if (isIntersecting && !target.scrollLeft) centre(line, worstPlace(line));
  }
});

function makeEnlargeable(line) {
  appearing.observe(line.parentElement);
  line.addEventListener("click", (event) => {
    const enlarge = line.ariaPressed !== "true";
    const { left, width } = line.getBoundingClientRect();
    const byPointer = event.detail > 0;
    line.ariaPressed = enlarge;
    centre(line, enlarge && byPointer ? (event.clientX - left) / width : worstPlace(line));
  });
}

document.querySelectorAll("audio").forEach(makePlayable);
document.querySelectorAll(".line").forEach(makeEnlargeable);
