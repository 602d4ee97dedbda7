// Keeps a live page up to date. Everything else works without it.
"use strict";

const REFRESH_MS = 3000;
const live = document.getElementById("refresh");
const stale = document.getElementById("stale");
const paused = document.getElementById("paused");

// Nothing may change under a person's hands: a Stop button could turn into Resume.
function isInUse(main) {
  return (
    main.querySelector("details[open], tbody tr:hover") ||
    (main.contains(document.activeElement) && document.activeElement.matches(":focus-visible")) ||
    [...main.querySelectorAll("input")].some((input) => input.value !== input.defaultValue) ||
    !getSelection().isCollapsed
  );
}

function isAtEnd(box) {
  return box.scrollLeft + box.clientWidth >= box.scrollWidth - 1;
}

async function refresh() {
  const answer = await fetch(location.href, { signal: AbortSignal.timeout(10000) });
  if (answer.status === 401) return location.reload();
  if (!answer.ok) throw new Error(answer.statusText);
  const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
  const main = document.querySelector("main");
  paused.hidden = !isInUse(main);
  if (!paused.hidden) return;
  const timeline = main.querySelector(".from-end");
  const position = timeline && !isAtEnd(timeline) ? timeline.scrollLeft : undefined;
  main.replaceWith(fresh.querySelector("main"));
  scrollTimeline(position);
}

function scrollTimeline(position) {
  const timeline = document.querySelector(".from-end");
  if (timeline) timeline.scrollLeft = position ?? timeline.scrollWidth;
}

async function keepRefreshing() {
  if (live.checked && !document.hidden) {
    stale.hidden = await refresh().then(() => true, () => false);
  }
  setTimeout(keepRefreshing, REFRESH_MS);
}

addEventListener("keydown", (event) => {
  const open = document.querySelector("details[open]");
  if (event.key === "Escape" && open) {
    open.open = false;
    open.querySelector("summary").focus();
  }
});
scrollTimeline();
if (live) setTimeout(keepRefreshing, REFRESH_MS);
