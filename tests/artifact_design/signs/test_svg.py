import base64
import io

import numpy as np
import pytest
from PIL import Image

from artifact_design.signs.drawings import Drawing
from artifact_design.signs.svg import rendering
from patch3d.core.errors import InputError

SVG = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 10 10">{}</svg>'
RECT = '<rect width="10" height="10" {}/>'.format
IMAGE = '<image width="10" height="10" href="{}"/>'.format
RED = [193, 18, 28, 255]
P3 = "color(display-p3 0.69 0.16 0.15)"


@pytest.fixture
def read(tmp_path):
    def read(body, page=SVG):
        (tmp_path / "drawing.svg").write_text(page.replace("{}", body))
        return Drawing.read(tmp_path / "drawing.svg")

    return read


def middle(drawing):
    return np.asarray(drawing.image(16))[8, 8].tolist()


def embedded(body):
    return "data:image/svg+xml;base64," + base64.b64encode(SVG.format(body).encode()).decode()


def painted_in_each_way(color):
    stop = f'<linearGradient id="g"><stop stop-color="{color}"/></linearGradient>'
    return [
        RECT(f'fill="{color}"'),
        RECT(f'style="FILL: {color} !important; fill: blue"'),
        f"<style>rect:not(.other) {{ fill: {color} }}</style>" + RECT('fill="blue"'),
        f'<g color="{color}">' + RECT('fill="currentcolor"') + "</g>",
        f'<path d="M0 5H10" stroke-width="5" stroke="{color}"/>',
        stop + RECT("fill=\"url('#g')\""),
        IMAGE(embedded(RECT(f'fill="{color}"'))),
    ]


@pytest.mark.parametrize(
    ("color", "expected"),
    [
        ("rgb(193 18 28)", RED),
        ("rgb(255 0 0 / 20%)", [255, 0, 0, 51]),
        ("hsl(0.5turn 100% 50%)", [0, 255, 255, 255]),
        ("hwb(120 20% 0%)", [51, 255, 51, 255]),
        ("color(srgb 0 0.2 1)", [0, 51, 255, 255]),
        ("RebeccaPurple", [102, 51, 153, 255]),
        ("#c1121c icc-color(print, 0, 1, 1, 0)", RED),
        ("#c1121c device-cmyk(0, 1, 1, 0)", RED),
        ("var(--fill-0, #c1121c)", RED),
    ],
)
def test_every_spelling_of_an_srgb_colour_is_drawn(read, color, expected):
    for body in painted_in_each_way(color):
        assert middle(read(body)) == expected, body


@pytest.mark.parametrize(
    "color",
    [
        P3,
        "oklch(0.5 0.2 27)",
        "lab(42 64 46)",
        "device-cmyk(0 1 1 0)",
        "color-mix(in lab, red, tan)",
    ],
)
def test_a_colour_of_another_space_takes_its_fallback_or_is_refused(read, color):
    declarations = f"fill: #c1121c; fill: {color}"
    assert middle(read(RECT(f'style="{declarations}"'))) == RED
    assert middle(read(f"<style>rect {{ {declarations} }}</style>" + RECT(""))) == RED
    for body in painted_in_each_way(color):
        with pytest.raises(InputError, match="no sRGB fallback"):
            read(body)


@pytest.mark.parametrize(
    "style",
    [
        ":root { --red: #c1121c } rect { fill: var(--red, blue) }",
        "@media screen { rect { fill: #c1121c } } @media print { rect { fill: blue } }",
        "#only { fill: #c1121c } svg rect { fill: blue } rect:hover { fill: blue }",
        "rect { fill: #c1121c; transform: translate(-20px, 0px) scale(4, 1) }",
        "svg { background: #c1121c } rect { fill: none }",
    ],
)
def test_style_sheets_apply_as_in_a_browser(read, style):
    assert middle(read(f"<style>{style}</style>" + RECT('id="only"'))) == RED


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('<foreignObject><p xmlns="http://www.w3.org/1999/xhtml">50</p></foreignObject>', "HTML"),
        ("<flowRoot><flowPara>50</flowPara></flowRoot>", "holds text"),
        ('<defs><text id="t">50</text></defs><use href="#t"/>', "holds text"),
        ('<text visibility="hidden"><tspan visibility="visible">5</tspan></text>', "holds text"),
        ('<use href="#lost"/>', "'#lost', which it lacks"),
        (RECT('fill="url(#lost)"'), "'#lost', which it lacks"),
        (RECT('style="filter: url(#lost)"'), "'#lost', which it lacks"),
        (RECT('fill="url(other.svg#g)"'), "refers to 'other.svg#g'"),
        ('<meshgradient id="m"/>' + RECT('fill="url(#m)"'), "<meshgradient>"),
        (IMAGE("data:image/png;base64,AAAA"), "picture in it is damaged"),
        ('<g><set attributeName="fill" to="red"/></g>', "<set>"),
        ('<path d="M0 0H9L NaN 3z"/>', "its d is"),
        ('<circle r="2rem"/>', "its r is '2rem'"),
        (RECT('transform="rotate(1, 2)"'), "its transform"),
        (RECT('style="clip-path: circle(20%)"'), "its clip-path"),
        (RECT('style="rotate: 20deg"'), "its rotate"),
        (RECT('style="width: 2px"'), "its width"),
        ('<g stroke="red">' + RECT('vector-effect="non-scaling-stroke"') + "</g>", "vector-effect"),
        ('<g style="--c: red">' + RECT('fill="var(--c, blue)"') + "</g>", "CSS variable"),
        ("<style>@import 'colors.css';</style>", "@import"),
        ("<style>@media (min-width: 1px) { rect { fill: red } }</style>", "@media"),
    ],
)
def test_what_the_renderer_would_skip_is_refused_unless_it_is_hidden(read, body, message):
    with pytest.raises(InputError, match=message):
        read(RECT("") + body)
    if "<style>" not in body:  # A style sheet applies wherever it lies.
        assert middle(read(RECT('fill="#c1121c"') + f'<g style="display:none">{body}</g>')) == RED


@pytest.mark.parametrize(
    "undrawn",
    [
        '<style>.notes { display: none }</style><text class="notes">notes</text>',
        '<g visibility="hidden"><text>notes</text>' + IMAGE("traced.jpg") + "</g>",
        "<defs><text>notes</text></defs>",
        '<switch><foreignObject requiredExtensions="illustrator">data</foreignObject><g/></switch>',
        '<rect stroke="null" stroke-dasharray="null" vector-effect="non-scaling-stroke"/>',
    ],
)
def test_what_editors_leave_undrawn_changes_nothing(read, undrawn):
    assert middle(read(RECT('fill="#c1121c"') + undrawn)) == RED


def test_a_file_that_needs_no_rewriting_keeps_its_bytes(read):
    body = "<!-- By its author. -->" + RECT('fill="rgb(75.5%, 7%, 11%)"')
    assert read(body).data == SVG.format(body).encode()


@pytest.mark.parametrize(
    ("kind", "mode", "label"),
    [("JPEG", "RGB", "jpg"), ("JPEG", "CMYK", "jpeg"), ("PNG", "P", "jpeg"), ("BMP", "RGB", "bmp")],
)
def test_an_embedded_picture_is_read_by_its_contents(read, kind, mode, label):
    picture = io.BytesIO()
    Image.new("RGB", (8, 8), "#cc0033").convert(mode).save(picture, kind)
    address = f"data:image/{label};base64,{base64.encodebytes(picture.getvalue()).decode()}"
    np.testing.assert_allclose(middle(read(IMAGE(address))), [204, 0, 51, 255], atol=3)


LINKS = {
    "use": '<g id="e{}">{}</g>|<use href="#e{}"/>',
    "mask": '<mask id="e{}">{}</mask>|' + RECT('fill="white" mask="url(#e{})"'),
    "clip": '<clipPath id="e{}">{}</clipPath>|' + RECT('style="clip-path: url(#e{})"'),
    "pattern": '<pattern id="e{}" width="1" height="1">{}</pattern>|' + RECT('fill="url(#e{})"'),
    "marker": '<marker id="e{}">{}</marker>|<g marker-end="url(#e{})"><path d="M0 0H5"/></g>',
}


def chain(kind, length, copies=1):
    """Definitions of which each draws the one before, so many times."""
    definition, reference = LINKS[kind].split("|")
    contents = [RECT('fill="white"'), *(reference.format(i) * copies for i in range(length))]
    definitions = "".join(definition.format(i, contents[i]) for i in range(length))
    return f"<defs>{definitions}</defs>{contents[-1]}"


@pytest.mark.parametrize("kind", LINKS)
def test_depth_and_copies_are_limited_through_every_kind_of_reference(read, kind):
    assert read(chain(kind, 30) + RECT("")).pixels[96, 96, 3] == 1
    with pytest.raises(InputError, match="limit of 100 levels"):
        read(chain(kind, 500))
    with pytest.raises(InputError, match="limit of 200,000 elements"):
        read(chain(kind, 9, copies=10))


def grouped(depth, body):
    return "<g>" * depth + body + "</g>" * depth


def test_groups_and_embedded_drawings_share_the_limit_of_depth(read):
    assert middle(read(grouped(98, RECT('fill="#c1121c"')))) == RED
    inherited_cycle = '<g fill="url(#p)"><pattern id="p">' + RECT("") + "</pattern></g>"
    split = grouped(60, IMAGE(embedded(grouped(60, RECT("")))))
    for body in (grouped(500, RECT("")), split, inherited_cycle, '<use id="a" href="#a"/>'):
        with pytest.raises(InputError, match="limit of 100 levels"):
            read(body)
    body = RECT("")
    for _ in range(5):
        body = IMAGE(embedded(body))
    with pytest.raises(InputError, match="limit of 4 deep"):
        read(body)


def test_entities_are_expanded_within_limits(read):
    def page(count, copies, first):
        later = (f'<!ENTITY e{i + 1} "{f"&e{i};" * copies}">' for i in range(count))
        return f'<!DOCTYPE svg [<!ENTITY e0 "{first}">{"".join(later)}]>{SVG}'

    assert middle(read(RECT('style="&e2;"'), page(2, 1, "fill:#c1121c"))) == RED
    with pytest.raises(InputError, match="limit of 1000 entities"):
        read("&e50000;", page(50_000, 1, "<g/>"))
    with pytest.raises(InputError, match="limit"):
        read("&e9;", page(9, 10, "<g/>"))


def test_a_pattern_or_filter_cannot_abort_or_stall_the_process(read, monkeypatch):
    tile = '<pattern id="p" width="{0}" height="{0}" patternUnits="userSpaceOnUse">{1}</pattern>'
    filled = RECT('fill="url(#p)"')
    assert middle(read(tile.format(10, RECT('fill="#c1121c"')) + filled)) == RED
    monkeypatch.setattr(rendering, "MAX_SECONDS", 1)
    noise = '<filter id="f"><feTurbulence baseFrequency="1" numOctaves="999999999"/></filter>'
    for body in (tile.format(10**6, RECT("")) + filled, noise + RECT('filter="url(#f)"')):
        with pytest.raises(InputError, match="patterns or filters cannot be rendered"):
            read(body)


def test_no_real_drawing_is_rewritten(data):
    files = sorted(data.glob("sign_svgs/*/*.svg"))
    assert len(files) == 86
    for file in files:
        assert Drawing.read(file).data == file.read_bytes(), file
