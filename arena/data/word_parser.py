"""The visible text of a Word file.

mammoth extracts the text. It reports neither colours nor the hidden attribute, so a first pass resolves the
formatting, deletes what is invisible and marks block quotes.
"""

import posixpath
import re
from io import BytesIO
from zipfile import ZipFile

import mammoth
from lxml import etree
from PIL import ImageColor

from .isolation import (
    HIDDEN_TEXT,
    MAX_TEXT_LENGTH,
    MIN_VISIBLE_CONTRAST,
    MIN_VISIBLE_FONT_SIZE,
    TOO_LONG,
    ExtractedText,
    UnreadableFileError,
)

type Element = etree._Element
type Properties = dict[str, dict[str, str]]  # such as {"color": {"val": "FFFFFF"}}

_NAMESPACE = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
_STRICT_NAMESPACE = "http://purl.oclc.org/ooxml/wordprocessingml/main"
_W = f"{{{_NAMESPACE}}}"
_TRANSPARENT_TAGS = "hyperlink", "fldSimple", "dir", "bdo", "ruby", "rubyBase"  # only their content counts
_CHARACTER_BY_TAG = {"br": "\n", "cr": "\n", "tab": "\t", "ptab": "\t", "noBreakHyphen": "-"}
_MAX_PART_MB = 30
_QUOTE_STYLE = re.compile(r"quot|block text|zitat", re.IGNORECASE)
_MIN_QUOTE_INDENT = 360  # twentieths of a point
_MIN_PROSE_LENGTH = 100  # characters; a shorter paragraph may be a heading or an address


class _StyleSheet:
    """Resolves formatting through the document defaults and the style hierarchy."""

    def __init__(self, root: Element) -> None:
        self.styles = {style.get(f"{_W}styleId"): style for style in root.iter(f"{_W}style")}
        self._defaults = root.findall(f"{_W}docDefaults/*")
        self._default_style = root.find(f"{_W}style[@{_W}type='paragraph'][@{_W}default='1']")

    def list_styles(self, element: Element, path: str, default: Element | None = None) -> list[Element]:
        """Return the style that `element` names at `path`, after the styles that it is based on."""
        style, chain = self.styles.get(_get_value(element, path), default), list[Element]()
        while style is not None and style not in chain:
            chain.insert(0, style)
            style = self.styles.get(_get_value(style, "{*}basedOn"))
        return chain

    def list_paragraph_styles(self, paragraph: Element) -> list[Element]:
        return self._defaults + self.list_styles(paragraph, "{*}pPr/{*}pStyle", self._default_style)


def parse_word(content: bytes) -> ExtractedText:
    """Return the body, then the footnotes and endnotes, with one paragraph a line and "> " before quotes."""
    with ZipFile(BytesIO(content)) as archive:
        main_path = _find_related_parts(archive, "")["officeDocument"]
        paths = _find_related_parts(archive, main_path)
        document = _parse_part(archive, main_path)
        body = next(document.iter(f"{_W}body"))
        for kind in ("footnotes", "endnotes"):
            body.extend(_parse_part(archive, paths.get(kind)).findall("*/*"))
        if sum(len(node.text or "") for node in body.iter("{*}t")) > 2 * MAX_TEXT_LENGTH:
            raise UnreadableFileError(TOO_LONG)
        style_sheet = _StyleSheet(_parse_part(archive, paths.get("styles")))
    _replace_unsupported_elements(body)
    has_hidden_text = _remove_hidden_runs(document, style_sheet)
    _mark_block_quotes(body, style_sheet)
    for text_box in reversed(body.findall(f".//{_W}txbxContent")):  # mammoth looks in few kinds of shape
        next(text_box.iterancestors(f"{_W}p")).addnext(text_box)
    # Formatting, images and link targets would only cost mammoth time, or refer to other parts.
    etree.strip_elements(body, f"{_W}rPr", f"{_W}pPr", "{*}blip", "{*}imagedata", "{*}altChunk")
    etree.strip_tags(body, *(_W + tag for tag in _TRANSPARENT_TAGS))
    with ZipFile(package := BytesIO(), "w") as archive:
        archive.writestr("word/document.xml", etree.tostring(document))
    lines = mammoth.extract_raw_text(package).value.replace("\xad", "").splitlines()
    warnings = {HIDDEN_TEXT} if has_hidden_text else set()
    if "aFChunk" in paths:
        warnings.add("Embedded documents are left out")
    return ExtractedText("\n".join(filter(str.strip, lines)), frozenset(warnings))


def _parse_part(archive: ZipFile, path: str | None) -> Element:
    """Parse the XML member `path`. A missing member gives an empty element."""
    if path is None or path not in archive.namelist():
        return etree.Element("missing")
    if archive.getinfo(path).file_size > _MAX_PART_MB << 20:
        raise UnreadableFileError(f"over {_MAX_PART_MB} MB of XML when unpacked")
    xml = archive.read(path).replace(_STRICT_NAMESPACE.encode(), _NAMESPACE.encode())
    return etree.fromstring(xml, etree.XMLParser(resolve_entities=False, remove_comments=True))


def _find_related_parts(archive: ZipFile, path: str) -> dict[str, str]:
    """Map each relationship type of the part `path`, such as "styles", to its member's path."""
    directory, name = posixpath.split(path)
    relationships = _parse_part(archive, posixpath.join(directory, "_rels", f"{name}.rels"))
    return {
        posixpath.basename(link.get("Type", "")): posixpath.join(directory, link.get("Target", "")).lstrip(
            "/"
        )
        for link in relationships
    }


def _get_value(element: Element, path: str, attribute: str = "val") -> str:
    child = element.find(path)
    return "" if child is None else child.get(_W + attribute, "")


def _merge_properties(sources: list[Element], tag: str) -> Properties:
    """Merge the `tag` children of `sources`, of which the last has the highest priority."""
    properties: Properties = {}
    for source in sources:
        for node in source.iterfind(f"{_W}{tag}/*"):
            attributes = {str(key).removeprefix(_W): str(value) for key, value in node.items()}
            properties.setdefault(etree.QName(node).localname, {}).update({"val": "1"} | attributes)
    return properties


def _replace_unsupported_elements(body: Element) -> None:
    """Turn breaks and equations, which mammoth's raw text omits, into plain runs, and drop duplicates."""
    etree.strip_elements(body, f"{_W}del", f"{_W}moveFrom", f"{_W}rt")
    for alternatives in body.findall(".//{*}AlternateContent"):
        if alternatives.find("{*}Fallback/*") is not None:
            etree.strip_elements(alternatives, "{*}Choice")
    for tag, text in _CHARACTER_BY_TAG.items():
        for node in body.findall(f".//{_W}r/{_W}{tag}"):
            node.tag, node.text = f"{_W}t", text
    for node in list(body.iter("{*}oMath", "{*}oMathPara")):
        text = "".join(part.text or "" for part in node.iter("{*}t"))
        node.clear()
        node.tag, etree.SubElement(node, f"{_W}t").text = f"{_W}r", text


def _remove_hidden_runs(document: Element, style_sheet: _StyleSheet) -> bool:
    """Blank the runs that are hidden, tiny or in their background's colour. Return whether any had text."""
    has_hidden_text = False
    for run in document.findall(f".//{_W}r[{_W}t]"):
        paragraph = next(run.iterancestors(f"{_W}p"), run)
        styles = style_sheet.list_paragraph_styles(paragraph)
        font = _merge_properties([*styles, *style_sheet.list_styles(run, "{*}rPr/{*}rStyle"), run], "rPr")
        is_hidden = font.get("vanish", {}).get("val") in ("1", "true", "on")
        is_tiny = _get_number(font, "sz", 24) < 2 * MIN_VISIBLE_FONT_SIZE or _get_number(font, "w", 100) < 20
        colour = _parse_colour(font.get("color", {}).get("val", ""))
        if colour is None and _parse_colour(font.get("highlight", {}).get("val", "")):
            colour = 0, 0, 0  # the automatic colour adapts to shading, but not to a highlight
        is_camouflaged = run.find("{*}rPr/{*}textFill/{*}noFill") is not None or (
            colour is not None
            and all(
                max(abs(a - b) for a, b in zip(colour, background, strict=True)) < MIN_VISIBLE_CONTRAST
                for background in _list_backgrounds(run, font, [*styles, paragraph], style_sheet)
            )
        )
        for node in run.iterfind(f"{_W}t") if is_hidden or is_tiny or is_camouflaged else ():
            is_blank = not (node.text or "").strip()
            has_hidden_text |= not is_blank
            # Camouflaged text keeps its width, so a reader sees a gap.
            node.text = "" if is_hidden or (is_tiny and not is_blank) else " "
    return has_hidden_text


def _get_number(properties: Properties, name: str, default: float, attribute: str = "val") -> float:
    value = properties.get(name, {}).get(attribute, "").removesuffix("%")
    return float(value) if re.fullmatch(r"-?\d+(\.\d+)?", value) else default


def _parse_colour(value: str) -> tuple[int, ...] | None:
    """Parse "FFFFFF", "#fff [3212]" or "darkBlue". Return None for "auto" and "none"."""
    try:
        return ImageColor.getrgb(re.sub(r"^(?=[0-9A-Fa-f]{6}$)| \[.*", "#", value).removesuffix("#"))[:3]
    except ValueError:
        return None


def _list_backgrounds(
    run: Element, font: Properties, paragraph_styles: list[Element], style_sheet: _StyleSheet
) -> list[tuple[int, ...]]:
    """Return the colours of the innermost fill behind `run`. A table style may have several."""
    layers = [
        [font.get("highlight", {}).get("val", "")],
        [font.get("shd", {}).get("fill", "")],
        [_merge_properties(paragraph_styles, "pPr").get("shd", {}).get("fill", "")],
    ]
    for ancestor in run.iterancestors():
        table_styles = style_sheet.list_styles(ancestor, "{*}tblPr/{*}tblStyle")
        layers += [
            [_get_value(ancestor, "{*}tcPr/{*}shd", "fill")],
            [node.get(f"{_W}fill", "") for style in table_styles for node in style.iter(f"{_W}shd")],
            [ancestor.get("fillcolor", "")],  # a text box
        ]
    layers += [[_get_value(run.getroottree().getroot(), "{*}background", "color")], ["white"]]
    return next(colours for layer in layers if (colours := list(filter(None, map(_parse_colour, layer)))))


def _mark_block_quotes(body: Element, style_sheet: _StyleSheet) -> None:
    """Prefix "> " to each line of a paragraph that has a quote style, or is indented beyond the body text."""
    quotes, indents = [], {}
    for paragraph in body.iter(f"{_W}p"):
        styles = style_sheet.list_paragraph_styles(paragraph)
        names = " ".join(_get_value(style, "{*}name") for style in styles)
        layout = _merge_properties([*styles, paragraph], "pPr")
        length = sum(len(node.text or "") for node in paragraph.iter(f"{_W}t"))
        is_list_item = "numPr" in layout or "List" in names or _get_number(layout, "ind", 0, "hanging") > 0
        if length and _QUOTE_STYLE.search(names):
            quotes.append(paragraph)
        elif length >= _MIN_PROSE_LENGTH and not is_list_item:
            indents[paragraph] = _get_number(layout, "ind", _get_number(layout, "ind", 0, "start"), "left")
    body_indent = max(0, sorted(indents.values() or [0])[len(indents) // 5])  # an outdented prompt is no body
    quotes += [
        paragraph for paragraph, indent in indents.items() if indent >= body_indent + _MIN_QUOTE_INDENT
    ]
    for paragraph in quotes:
        paragraph.insert(0, marker := etree.Element(f"{_W}r"))
        etree.SubElement(marker, f"{_W}t").text = "> "
        for node in paragraph.iter(f"{_W}t"):
            node.text = (node.text or "").replace("\n", "\n> ")
