"""Serves the review page to this machine alone, under an address that holds a secret."""

import io
import logging
import os
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from flask import Blueprint, Flask, Response, abort, request
from pydantic import BaseModel, ValidationError
from werkzeug.serving import make_server

from tfscst.config.settings import EncoderSettings
from tfscst.data.pixels.photo import Unreadable
from tfscst.data.pixels.pictures import thumbnail
from tfscst.inference.pages import render
from tfscst.inference.review.session import ChangedElsewhere, Decision, ReviewSession
from tfscst.support.errors import InputError

_LOOPBACK = "127.0.0.1"
_HOSTS = (_LOOPBACK, "localhost", "::1")  # with any port, which an SSH tunnel may change
_LARGEST_REQUEST = 200_000
_SIDES = {"large": 2560, "small": 480}
_PHOTOS_AT_ONCE = 100


class _Change(BaseModel):
    decision: Decision
    was: Decision


def review_app(
    session: ReviewSession, encoder: EncoderSettings, about: dict[str, Any], secret: str
) -> Flask:
    """Returns the pages and their API, all under `/SECRET/`. `about` is for the templates."""
    app = Flask(__name__, static_folder=None)
    app.config["MAX_CONTENT_LENGTH"] = _LARGEST_REQUEST
    nonce = secrets.token_urlsafe()
    routes = Blueprint("review", __name__, url_prefix=f"/{secret}")

    @app.before_request
    def refuse_strangers() -> None:
        # A foreign name may be pointed at this machine, and a foreign page may send requests to it.
        is_own_host = urlsplit(f"//{request.host}").hostname in _HOSTS
        is_own_origin = request.origin in (None, f"http://{request.host}")
        given = request.path.split("/")[1].encode(errors="replace")
        if not (is_own_host and is_own_origin and secrets.compare_digest(given, secret.encode())):
            abort(403, "Open the address that `tfscst review` printed last.")

    @app.after_request
    def restrict(response: Response) -> Response:
        response.headers["Content-Security-Policy"] = (
            f"default-src 'none'; script-src 'nonce-{nonce}'; style-src 'unsafe-inline'; img-src "
            "'self' data:; connect-src 'self'; form-action 'none'; frame-ancestors 'none'"
        )
        response.headers["Cross-Origin-Resource-Policy"] = "same-origin"
        response.headers["Referrer-Policy"] = "same-origin"
        response.headers["X-Content-Type-Options"] = "nosniff"
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    @app.errorhandler(InputError)
    def explain(error: InputError) -> tuple[dict[str, str], int]:
        return {"error": str(error)}, 422

    def known(key: str) -> str:
        return key if key in session.indices else abort(404)

    def page(name: str, **values: Any) -> bytes:
        html = render(f"review/{name}.html", nonce=nonce, **about, **values)
        return html.encode(errors="backslashreplace")  # a file's name need not be Unicode

    @routes.get("/")
    def editor() -> bytes:
        return page("editor")

    @routes.get("/reviewed")
    def gallery() -> bytes:
        cards = [
            (place, key, session.items[session.indices[key]], session.file.rows.get(key, {}))
            for place, key in enumerate(reversed(session.decided()))
        ]
        return page("reviewed", cards=cards, photos_at_once=_PHOTOS_AT_ONCE)

    @routes.get("/items/<key>")
    def item(key: str) -> dict[str, Any]:
        return session.view(None if key == "next" else known(key))

    @routes.post("/items/<key>")
    def decide(key: str) -> tuple[dict[str, Any], int]:
        try:
            change = _Change.model_validate(request.get_json())
            return {"decision": session.decide(known(key), change.decision, change.was)}, 200
        except ValidationError:
            abort(400)
        except ChangedElsewhere:
            return {"decision": session.decision(key)}, 409
        except OSError as error:
            return {"error": f"{session.file.path} cannot be written: {error.strerror}."}, 507

    @routes.get("/photos/<any(large, small):size>/<key>")
    def photo(size: str, key: str) -> Response:
        """Sends the pixels, and never the file, which may hold anything."""
        encoded = io.BytesIO()
        path = session.items[session.indices[known(key)]].photo
        try:
            thumbnail(path, _SIDES[size], encoder).save(encoded, "JPEG", quality=90)
        except Unreadable:
            abort(404)
        headers = {"Cache-Control": "private, max-age=600"}
        return Response(encoded.getvalue(), mimetype="image/jpeg", headers=headers)

    app.register_blueprint(routes)
    return app


def listening(port: int) -> socket.socket:
    """Returns a socket on the loopback address. With port 0, the system chooses one."""
    try:
        return socket.create_server((_LOOPBACK, port))
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise InputError(f"--port {port}: {reason}. Choose another.") from None


@contextmanager
def serving(app: Flask, listener: socket.socket) -> Iterator[str]:
    """Answers requests in threads during the block, and yields the address without its secret."""
    logging.getLogger("werkzeug").setLevel(logging.CRITICAL)  # its lines would hold the secret
    port = listener.getsockname()[1]
    server = make_server(_LOOPBACK, port, app, threaded=True, fd=listener.fileno())
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield f"http://{_LOOPBACK}:{port}"
    finally:
        server.shutdown()
