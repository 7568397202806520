"""Where this server departs from pygls' handling of the protocol."""

from __future__ import annotations

from typing import Any

from lsprotocol import types
from pygls.exceptions import JsonRpcException, JsonRpcInvalidParams, JsonRpcInvalidRequest, JsonRpcServerNotInitialized
from pygls.protocol import LanguageServerProtocol


class Protocol(LanguageServerProtocol):
    # `gradmend.lsp.documents` keeps the buffers. Without these built-in handlers, pygls calls the server's own.
    lsp_text_document__did_open = None  # type: ignore[assignment]
    lsp_text_document__did_change = None  # type: ignore[assignment]
    lsp_text_document__did_close = None  # type: ignore[assignment]
    lsp_notebook_document__did_open = None  # type: ignore[assignment]
    lsp_notebook_document__did_change = None  # type: ignore[assignment]
    lsp_notebook_document__did_close = None  # type: ignore[assignment]
    lsp_workspace__execute_command = None  # type: ignore[assignment]  # it would drop the progress token

    _has_begun = False

    def handle_message(self, message: Any) -> None:
        """Out of its turn a request gets an error and a notification is dropped. pygls would run it, or not answer."""
        method = getattr(message, "method", None)
        if refusal := self._refusal(method):
            if hasattr(message, "id"):
                self._send_response(message.id, error=refusal.to_response_error())
            return
        self._has_begun |= method == types.INITIALIZE
        super().handle_message(message)

    def _refusal(self, method: str | None) -> JsonRpcException | None:
        if method in (None, types.EXIT):
            return None
        if self._shutdown:
            return JsonRpcInvalidRequest("the server has been shut down")
        if method == types.INITIALIZE:
            return JsonRpcInvalidRequest("the server is already initialized") if self._has_begun else None
        return None if self._has_begun else JsonRpcServerNotInitialized("`initialize` must come first")

    def structure_message(self, data: dict[str, Any]) -> Any:
        """pygls drops a malformed request, and the client would wait for ever."""
        try:
            return super().structure_message(data)
        except JsonRpcException:
            if "method" in data and isinstance(data.get("id"), int | str):
                malformed = JsonRpcInvalidParams(f"malformed parameters for {data['method']}")
                error = self._refusal(data["method"]) or malformed
                self._send_response(data["id"], error=error.to_response_error())
            raise
