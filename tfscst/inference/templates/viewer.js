"use strict";

const byId = (id) => document.getElementById(id);

/** A large photo. A click zooms in on that spot and out again, and a drag moves it. */
class Viewer {
  static ZOOM = 3;

  constructor(frame) {
    this.frame = frame;
    this.image = frame.querySelector("img");
    this.image.draggable = false;
    let dragged = 0;
    frame.addEventListener("pointerdown", () => (dragged = 0));
    frame.addEventListener("pointermove", (event) => {
      if (event.pointerType !== "mouse" || event.buttons !== 1) return;
      dragged += Math.abs(event.movementX) + Math.abs(event.movementY);
      frame.scrollBy(-event.movementX, -event.movementY);
    });
    frame.addEventListener("click", (event) => {
      const box = frame.getBoundingClientRect();
      if (dragged < 5) this.toggleZoom(event.clientX - box.left, event.clientY - box.top);
    });
  }

  /** Shows a photo whole. The result says whether it could be loaded. */
  async show(source, name) {
    this.frame.classList.remove("zoomed");
    this.image.src = source;
    this.image.alt = name;
    const isShown = await this.image.decode().then(() => true, () => false);
    if (this.image.getAttribute("src") === source) this.frame.classList.toggle("lost", !isShown);
    return isShown;
  }

  toggleZoom(x = this.frame.clientWidth / 2, y = this.frame.clientHeight / 2) {
    this.frame.style.setProperty("--zoom", Viewer.ZOOM);
    this.frame.classList.toggle("zoomed");
    this.frame.scrollTo(x * (Viewer.ZOOM - 1), y * (Viewer.ZOOM - 1));
  }
}
