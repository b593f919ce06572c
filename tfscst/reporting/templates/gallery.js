// Sorts and filters the gallery's cards. It only moves them, so no caption is ever read as markup.
"use strict";

const byId = (id) => document.getElementById(id);
const [controls, search, scope, sort, group, unfamiliar, gallery, more] = [
  "controls", "search", "scope", "sort", "group", "unfamiliar", "gallery", "more",
].map(byId);
const atOnce = Number(gallery.dataset.atOnce);

/** Returns text in the form that is searched: without case, Latin accents or repeated spaces. */
function folded(text) {
  return text.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").replace(/\s+/g, " ").toLowerCase();
}

/** Returns the texts of a card's matching elements, a line each so that no match spans two. */
function linesOf(card, selector) {
  return Array.from(card.querySelectorAll(selector), (part) => folded(part.textContent)).join("\n");
}

function describe(card) {
  const captions = linesOf(card, ".caption p");
  const references = linesOf(card, ".references p");
  return {
    card,
    name: card.querySelector(".name").textContent,
    group: card.dataset.group,
    cider: Number(card.dataset.cider),
    confidence: Number(card.dataset.confidence),
    gain: Number(card.dataset.gain),
    isUnfamiliar: card.querySelector(".unfamiliar") !== null,
    whole: card.querySelector(".chosen p").textContent,
    captions,
    references,
    anywhere: [linesOf(card, ".name, .group"), captions, references].join("\n"),
  };
}

const photos = [...gallery.children, ...byId("further").content.children].map(describe);
const collator = new Intl.Collator(undefined, { numeric: true });
const orders = {
  worst: (a, b) => a.cider - b.cider,
  best: (a, b) => b.cider - a.cider,
  doubtful: (a, b) => a.confidence - b.confidence,
  confident: (a, b) => b.confidence - a.confidence,
  improved: (a, b) => b.gain - a.gain,
  spoiled: (a, b) => a.gain - b.gain,
  name: (a, b) => collator.compare(a.name, b.name),
};
let matches = [];

function showMore() {
  const shown = gallery.childElementCount;
  gallery.append(...matches.slice(shown, shown + atOnce).map((photo) => photo.card));
  more.hidden = gallery.childElementCount === matches.length;
}

function update() {
  const query = folded(search.value).trim();
  const hasText = (photo) =>
    scope.value === "whole" ? photo.whole === search.value : photo[scope.value].includes(query);
  matches = photos
    .filter(hasText)
    .filter((photo) => group.selectedIndex === 0 || photo.group === group.value)
    .filter((photo) => photo.isUnfamiliar || !unfamiliar.checked)
    .sort(orders[sort.value]);
  gallery.replaceChildren();
  showMore();
  const [found, all] = [matches, photos].map((list) => list.length.toLocaleString("en"));
  byId("count").textContent = `${found} of ${all}`;
}

/** Makes links show only some photos. `choose` sets the controls for the link that was followed. */
function filterOnClick(selector, choose) {
  for (const link of document.querySelectorAll(selector)) {
    link.addEventListener("click", () => {
      controls.reset();
      choose(link);
      update();
    });
  }
}

filterOnClick("a[data-group]", (link) => {
  group.selectedIndex = Number(link.dataset.group) + 1;
});
filterOnClick("a[data-caption]", (link) => {
  scope.value = "whole";
  search.value = link.textContent;
});
controls.addEventListener("input", (event) => {
  // A typed search is for part of a text, so it must not stay bound to a caption that was chosen.
  if (event.target === search && scope.value === "whole") scope.value = "anywhere";
  update();
});
controls.addEventListener("submit", (event) => event.preventDefault());
more.addEventListener("click", showMore);
update();
