// Sorts and filters the gallery's cards. It only moves them, so no caption is ever read as markup.
"use strict";

const byId = (id) => document.getElementById(id);
const [controls, search, scope, sort, group, unfamiliar, gallery, more] = [
  "controls", "search", "scope", "sort", "group", "unfamiliar", "gallery", "more",
].map(byId);
const atOnce = Number(gallery.dataset.atOnce);

/** Returns text in the form that is searched: without case, Latin accents or repeated spaces. */
function folded(text) {
  return text.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").replace(/\s\s+|\n/g, " ").toLowerCase();
}

/** A card. Its texts are read when they are first needed, so that a large page opens quickly. */
class Photo {
  #texts = {};

  constructor(card) {
    this.card = card;
    this.group = card.getAttribute("data-group");
    this.cider = Number(card.getAttribute("data-cider"));
    this.confidence = Number(card.getAttribute("data-confidence"));
    this.gain = Number(card.getAttribute("data-gain"));
  }

  get name() {
    return (this.#texts.name ??= this.card.querySelector(".name").textContent);
  }

  get isUnfamiliar() {
    return this.card.querySelector(".unfamiliar") !== null;
  }

  get caption() {
    return this.card.querySelector(".chosen p").textContent;
  }

  /** Returns the folded texts of a scope. They are joined by NUL, so that no match spans two. */
  searched(scope) {
    const read = () => [...this.card.querySelectorAll(scopes[scope])].map((part) => part.textContent);
    return (this.#texts[scope] ??= folded(read().join("\0")));
  }
}

const scopes = { anywhere: "bdi, p", captions: ".caption p", references: ".references p" };
const cards = [...gallery.children, ...byId("further").content.children];
const photos = cards.map((card) => new Photo(card));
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
    scope.value === "whole"
      ? photo.caption === search.value
      : !query || photo.searched(scope.value).includes(query);
  matches = photos
    .filter(hasText)
    .filter((photo) => group.selectedIndex === 0 || photo.group === group.value)
    .filter((photo) => !unfamiliar.checked || photo.isUnfamiliar)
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
