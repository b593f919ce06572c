// Sorts and filters the gallery's cards. It only moves them, so no caption is ever read as markup.
// The address holds the whole view, as in #photos&group=water&sort=best&at=120.
const [controls, gallery, more, enlarged] = ["controls", "gallery", "more", "enlarged"].map(byId);
const { search, scope, sort, group, unfamiliar } = controls.elements;
const atOnce = Number(gallery.dataset.atOnce);
const viewer = new Viewer(enlarged.querySelector(".viewer"));

/** Returns text in the form that is searched: without case, Latin accents or repeated spaces. */
function folded(text) {
  return text.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").replace(/\s\s+|\n/g, " ").toLowerCase();
}

/** A card. Its texts are read when they are first needed, so that a large page opens quickly. */
class Photo {
  #texts = {};

  constructor(card, index) {
    this.card = card;
    this.index = index;
  }

  get name() {
    return (this.#texts.name ??= this.card.querySelector(".name").textContent);
  }

  get isUnfamiliar() {
    return this.card.querySelector(".unfamiliar") !== null;
  }

  get caption() {
    return this.card.querySelector(".chosen p")?.textContent;
  }

  /** Returns the folded texts of a scope. They are joined by NUL, so that no match spans two. */
  searched(scope) {
    const read = () => [...this.card.querySelectorAll(scopes[scope])].map((part) => part.textContent);
    return (this.#texts[scope] ??= folded(read().join("\0")));
  }
}

const scopes = { anywhere: "bdi, p", captions: ".caption p", references: ".references p" };
const cards = [...gallery.children, ...byId("further").content.children];
const photos = cards.map((card, index) => new Photo(card, index));
const collator = new Intl.Collator(undefined, { numeric: true });
let matches = [];
let shownFilters;

function sorted(list) {
  const key = sort.selectedOptions[0].dataset.key;
  if (!key) return list.sort((a, b) => collator.compare(a.name, b.name));
  const [sign, name] = key.startsWith("-") ? [-1, key.slice(1)] : [1, key];
  return list.sort((a, b) => sign * (a.card.dataset[name] - b.card.dataset[name]));
}

function showFirst(count) {
  gallery.append(...matches.slice(gallery.childElementCount, count).map((photo) => photo.card));
  more.hidden = gallery.childElementCount === matches.length;
}

/** Returns the controls that differ from their defaults. */
function filters() {
  const changed = new URLSearchParams();
  if (search.value) changed.set("search", search.value);
  for (const select of [scope, sort, group]) {
    if (select.selectedIndex > 0) changed.set(select.name, select.value);
  }
  if (unfamiliar.checked) changed.set("unfamiliar", "1");
  return changed;
}

function addressOf(section, parameters) {
  return ["#" + section, parameters.toString()].filter(Boolean).join("&");
}

function update() {
  if (shownFilters === filters().toString()) return;
  shownFilters = filters().toString();
  const query = folded(search.value).trim();
  const hasText = (photo) =>
    scope.value === "whole"
      ? photo.caption === search.value
      : !query || photo.searched(scope.value).includes(query);
  matches = sorted(
    photos
      .filter(hasText)
      .filter((photo) => group.selectedIndex === 0 || photo.card.dataset.group === group.value)
      .filter((photo) => !unfamiliar.checked || photo.isUnfamiliar),
  );
  gallery.replaceChildren();
  showFirst(atOnce);
  const [found, all] = [matches, photos].map((list) => list.length.toLocaleString("en"));
  byId("count").textContent = `${found} of ${all}`;
  byId("nothing").hidden = matches.length > 0;
  byId("clear").hidden = !shownFilters;
  for (const link of document.querySelectorAll("nav a[data-section]")) {
    link.href = addressOf(link.dataset.section, filters());
  }
}

/** Returns the index of the last of the elements that begins above the bar's lower edge, or -1. */
function placeAmong(elements) {
  const edge = parseFloat(getComputedStyle(document.documentElement).scrollPaddingTop) + 2;
  return [...elements].findLastIndex((element) => element.getBoundingClientRect().top <= edge);
}

function rememberPlace() {
  if (enlarged.open) return;
  const sections = document.querySelectorAll("section");
  const parameters = filters();
  const at = placeAmong(gallery.children);
  if (at > 0) parameters.set("at", at);
  const section = sections[placeAmong(sections)]?.id ?? (shownFilters ? "photos" : "top");
  history.replaceState(null, "", addressOf(section, parameters));
}

function followAddress() {
  const [section, ...rest] = location.hash.slice(1).split("&");
  const parameters = new URLSearchParams(rest.join("&"));
  search.value = parameters.get("search") ?? "";
  for (const select of [scope, sort, group]) {
    select.value = parameters.get(select.name);
    select.selectedIndex = Math.max(0, select.selectedIndex);
  }
  unfamiliar.checked = parameters.has("unfamiliar");
  update();
  const at = Number(parameters.get("at")) || 0;
  showFirst((Math.floor(at / atOnce) + 1) * atOnce);
  const place = (at && gallery.children[at]) || byId(section);
  if (place) place.scrollIntoView();
  else scrollTo(0, 0);
  const card = photos[parameters.get("photo")]?.card;
  if (card) enlarge(card);
  else enlarged.close();
}

function enlarge(card) {
  const picture = card.querySelector(".picture");
  const name = card.querySelector("h4 bdi").textContent;
  viewer.show(picture?.dataset.large ?? picture?.querySelector("img").src ?? "", name);
  const texts = [...card.querySelectorAll("h4, .texts")].map((part) => part.cloneNode(true));
  enlarged.querySelector(".about").replaceChildren(...texts);
  const place = matches.findIndex((photo) => photo.card === card);
  for (const [id, step] of [["before", -1], ["after", 1]]) {
    const neighbour = place < 0 ? undefined : matches[place + step];
    byId(id).setAttribute("aria-disabled", !neighbour);
    byId(id).onclick = () => neighbour && enlarge(neighbour.card);
  }
  if (place >= 0) {
    const parameters = filters();
    parameters.set("at", place);
    parameters.set("photo", matches[place].index);
    // The first photo gets an entry of its own in the history, so that Back closes it.
    const hasEntry = location.hash.includes("&photo=");
    history[hasEntry ? "replaceState" : "pushState"](null, "", addressOf("photos", parameters));
  }
  if (!enlarged.open) enlarged.showModal();
}

document.addEventListener("click", (event) => {
  const picture = event.target.closest(".picture");
  if (picture || event.target.closest("a")) rememberPlace();
  if (picture) enlarge(picture.closest(".card"));
});
enlarged.addEventListener("close", () => location.hash.includes("&photo=") && rememberPlace());
enlarged.addEventListener("keydown", (event) => {
  const id = { ArrowLeft: "before", ArrowRight: "after", z: "zoom" }[event.key];
  if (id && !(event.altKey || event.ctrlKey || event.metaKey)) byId(id).click();
});
byId("zoom").addEventListener("click", () => viewer.toggleZoom());

controls.addEventListener("input", (event) => {
  // A typed search is for part of a text, so it must not stay bound to a caption that was chosen.
  if (event.target === search && scope.value === "whole") scope.value = "anywhere";
  update();
  const address = addressOf("photos", filters());
  history[event.target === search ? "replaceState" : "pushState"](null, "", address);
});
controls.addEventListener("submit", (event) => event.preventDefault());
byId("clear").addEventListener("click", () => {
  history.pushState(null, "", "#photos");
  followAddress();
  search.focus();
});
more.addEventListener("click", () => {
  const shown = gallery.childElementCount;
  showFirst(shown + atOnce);
  gallery.children[shown].tabIndex = -1;
  gallery.children[shown].focus();
});

let scrolling;
addEventListener("scroll", () => {
  clearTimeout(scrolling);
  scrolling = setTimeout(rememberPlace, 150);
});
addEventListener("popstate", followAddress);
addEventListener("beforeprint", () => showFirst(matches.length));
history.scrollRestoration = "manual";
followAddress();
