"""The block tags of `{% load masking %}`, which keep users' text out of a page until it is clicked."""

import secrets
from collections.abc import Sequence

from django import template
from django.urls import reverse
from django.utils.html import format_html
from django.utils.safestring import SafeString
from django.utils.translation import gettext as _

from memorybase.dashboard import masking
from memorybase.dashboard.templatetags.dashboard import icon
from memorybase.memories.models import MemoryBase
from memorybase.privacy.user_text import UserTextModel

register = template.Library()

_BUTTON = (
    '<button type="button" class="masked" id="masked-{id}" name="token" value="{token}" hx-post="{url}" '
    'hx-params="token" hx-swap="outerHTML" hx-sync="this:drop">'
    "{icon}<span>{mask} · <b>{show}</b></span></button>"
)


def _get_base(context: template.Context, row: UserTextModel) -> MemoryBase | None:
    """Returns the row's base: the page's own if it can, so that a list costs no query for each row."""
    base: MemoryBase | None = context.get("base")
    return base if base and base.id == row.scope_row.base_id else row.scope_row.base


def _reveal_button(
    context: template.Context, content: SafeString, mask: str, what: str, rows: Sequence[UserTextModel]
) -> SafeString:
    session, capture = context.get("session"), context.get("resolved")
    token = masking.make_reveal_token(
        context["user"].id,
        content,
        rows,
        _get_base(context, rows[0]),
        session.id if session else None,
        skipped=masking.shows_skipped(capture.result) if capture else False,
    )
    return format_html(
        _BUTTON,
        id=secrets.token_hex(6),
        token=token,
        url=reverse("dashboard:reveal"),
        icon=icon("lock"),
        mask=_("{mask}: {what}").format(mask=mask, what=what) if what else mask,
        show=_("Show"),
    )


@register.simple_block_tag(takes_context=True)
def masked(
    context: template.Context,
    content: SafeString,
    row: UserTextModel,
    *,
    aside: object = None,
    also: Sequence[UserTextModel] = (),
    what: str = "",
) -> SafeString:
    """Masks the block if `row`, a row in `also` or the value `aside` is sensitive.

    `what` names the text on the button, where its place in the page does not.
    """
    rows = [row, *also]
    mask = masking.mask_label(_get_base(context, row), rows, aside) if content.strip() else None
    return _reveal_button(context, content, mask, what, rows) if mask else content


@register.simple_block_tag(takes_context=True)
def masked_message(
    context: template.Context, content: SafeString, row: UserTextModel, message: object
) -> SafeString:
    """Masks a block that shows a message of ours, if the message quotes something sensitive."""
    mask = masking.mask_label(None, [], aside=message)
    return _reveal_button(context, content, mask, _("the message"), [row]) if mask else content
