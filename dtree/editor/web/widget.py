"""Carries a workbench to a notebook, through the kernel's own connection."""

import json
import threading
from typing import Any

import anywidget
import traitlets

from dtree.editor.web.workbench import STATIC, Workbench


def _module() -> str:
    """A widget has one module, so that one holds the sources of the others."""
    paths = sorted(path for path in STATIC.iterdir() if path.suffix in (".js", ".css"))
    sources = {path.name: path.read_text("utf-8") for path in paths}
    return f"const SOURCES = {json.dumps(sources)};\n{sources['widget.js']}"


class EditorWidget(anywidget.AnyWidget):
    _esm = _module()
    height = traitlets.Int(720).tag(sync=True)

    def __init__(self, workbench: Workbench, height: int) -> None:
        super().__init__(height=height)
        self._workbench = workbench
        self.on_msg(self._receive)
        workbench.editor._listeners.append(self._changed)

    def _changed(self) -> None:
        self.send({"revision": self._workbench.revision})

    def _receive(self, widget: Any, message: dict[str, Any], buffers: Any) -> None:
        """In a thread, so that the kernel is free to hear of a cancellation."""

        def reply() -> None:
            answer = self._workbench.answer(message["request"])
            self.send({"ticket": message["ticket"], "answer": answer})

        threading.Thread(target=reply, daemon=True).start()
