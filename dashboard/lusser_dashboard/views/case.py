"""A run as a test case, to read and to save."""

import streamlit as st

from lusser_collector.analysis.cases import case_of
from lusser_dashboard.context import PageContext, Row
from lusser_dashboard.markup import Content, draw, el
from lusser_dashboard.parts import clip, notice

_MOST_SHOWN = 50_000  # characters


def show(context: PageContext, run: Row) -> None:
    case = case_of(context.history, run["run_id"])  # not cached, as it may be megabytes
    with st.container(key="card-case"):
        with st.container(horizontal=True, vertical_alignment="center"):
            draw(
                el(
                    "p",
                    "Save this file with your tests. ",
                    el("code", "run_trials"),
                    " and pytest put its request to your agent, answer the tools from it, "
                    "and check the effects.",
                )
            )
            st.download_button(
                "Save as a test case",
                case.text,
                case.name,
                "application/yaml",
                on_click="ignore",
                icon=":material/download:",
                type="primary",
            )
        draw(
            el(
                "div.stack",
                (notice("warn", el("p", _with_code(note))) for note in case.notes),
                el("pre", clip(case.text, _MOST_SHOWN), style="max-height:none"),
                len(case.text) > _MOST_SHOWN and el("p.muted", "Cut here. The file has all of it."),
            )
        )


def _with_code(sentence: str) -> Content:
    return [el("code", part) if at % 2 else part for at, part in enumerate(sentence.split("`"))]
