"""What the name of a class says of its ice, in English, German, French, Spanish and Italian."""

import re
import unicodedata

LAND = "land"
UNKNOWN = "unknown"

_ICE = (
    r"\w*(glacier|glaciar|gletscher|ferner)(e?s|n|i[sz]ed|e?is|ice|zunge|flache)?|glaciated|glaces?"
    r"|ghiacci\w+|hielos?|gelo|geleiras?"
    r"|(clean|bare|blue|dirty|snow)?ice(fall|field|cap|sheet)?s?|(blank|toten?)?eis"
)
_SNOW = r"\w*(snow|schnee)\w*|neiges?|nieves?|neves?|nevato|nevai\w|sno|snieg|lumi|снег|雪"
_DEBRIS = r"debris\w*|schutt\w*|detrit\w+"
_LAKE = (
    r"lakes?|\w*waters?|waterbod\w+|ponds?|\w*(see|seen|wasser)|lacs?|eaux?|lag[oh]\w?|lagunas?"
    r"|a[cg]q?ua"
)
_CLOUD = r"cloud\w*|wolken?|nuages?|nubes?|nubi|nuvol[ae]"
_SHADOW = r"shadows?|schatten|ombres?|ombra|sombras?"
_GROUND = (
    r"other\w*|background|bg|rest|none|land\w*|ground|terrain|bare\w*|barren|\w*rocks?|rocky|stones?"
    r"|soils?|sand\w*|gravel|scree|talus|boulders?|sediments?|outwash|till|moraines?|nunataks?"
    r"|mountains?|slopes?|cliffs?|valleys?|desert|veg\w*|forests?|trees?|wood\w*|grass\w*|shrub\w*"
    r"|scrub|bush\w*|meadows?|pastures?|tundra|moss|lichens?|heath\w*|herb\w*|wetlands?|marsh|bog"
    r"|crop\w*|fields?|agri\w*|farm\w*|urban\w*|buil[dt]\w*|settlements?|roads?|rivers?|streams?"
    r"|sea|ocean|fjords?|fels\w*|gestein|geroll|boden|wald|wiesen?|morane\w?|sonstige\w?|andere\w?"
    r"|roch\w+|sol|forets?|prairies?|eboulis|autres?|rocas?|suelo|bosques?|pasto\w*|morr?en[ae]s?"
    r"|otr[oa]s?|rocc\w+|suolo|bosco|prato|altro"
)
_NEGATED = (
    r"\b(?:non?|not|off|without|outside|former(?:ly)?|ex|keine?|nicht|ohne|ehemalige\w?|sans|hors"
    r"|ancien|sin|libre de|antiguo|senza)(?: an?| the| on)? ?({0})\b|\b({0}) ?(?:free|frei\w*)\b"
)
# Words that only describe the class, as in "water-saturated firn" and "glacier-fed river".
_ASIDE = (
    r"\btide ?water\b|\b(water|lake) (saturated|logged|soaked|terminating|calving)\b"
    r"|\w+ (fed|dammed|marginal|contact)\b"
)
# What hints at ice in a name that is not understood, such as DCI for debris-covered ice.
_HINTS = (
    rf"{_SNOW}|{_ICE}|\w*(glaci|gletsch|firn|ледник|冰|氷)\w*|eis\w+|\w+eis|jaa\w*|jokull|isbre|bre"
    r"|seracs?|tongues?|termin\w+|snouts?|d?c[ig]|dc|sgd|gl|glac?"
)
# The first row with a word of the name decides: "glacial lake" is a lake. None is for doubt.
_MEANINGS = (
    (r"(sea|river|pack|drift|fjord) ice|icebergs?|melange|aufeis|(un|de|non ?)glaci\w+", LAND),
    (r"rock glaciers?|blockgletscher|glaciers? rocheux", LAND),
    (r"fore(field|land)s?|\w*vorfeld|debris (flow|fan|cone)s?|p(ro|eri)glacial debris", LAND),
    (f"{_CLOUD}|no ?data|unobserved|unclassified", "cloud"),
    (_LAKE, "lake"),
    (r"(dead|buried|ground) ice|ice cored|toten?eis|glace morte|hielo muerto", None),
    (f"{_DEBRIS}|(medial|supraglacial) moraines?|(moraine|rock) covered (ice|glaciers?)", "debris"),
    (r"glaciers? (couverts?|noirs?)|(glaciar|hielo) cubierto", "debris"),
    (r"(glacier|ice) (outwash|beds?|moraines?|till|sediments?|deposits?|valleys?|rivers?)", LAND),
    (f"(glacier|ice) (?!cliff|field|slope)({_GROUND})", None),
    (f"{_ICE}|firn\\w*|foreground|crevasse[sd]?|(accumulation|ablation)( area| zone)?", "glacier"),
    (r"(perennial|permanent|perpetual) snow", "glacier"),
    (r"seasonal snow|snow (on|covered) (rock|land|ground)", LAND),
    (_SNOW, None),
    (_SHADOW, "cloud"),
    (_GROUND, LAND),
)


def meaning(name: str) -> str | None:
    """A role, LAND or UNKNOWN. None if the class may or may not be glacier."""
    words = re.sub(_ASIDE, "", _words(name))
    if re.search(_NEGATED.format(_ICE), words):
        return LAND
    rest = re.sub(_NEGATED.format("|".join([_SNOW, _DEBRIS, _LAKE, _CLOUD, _SHADOW])), "", words)
    if rest != words and not rest.strip():
        return "glacier" if _has(_DEBRIS, words) else LAND
    otherwise = None if _has(_HINTS, _words(name)) else UNKNOWN
    return next((role for pattern, role in _MEANINGS if _has(pattern, rest)), otherwise)


def _has(pattern: str, words: str) -> bool:
    return bool(re.search(rf"\b({pattern})\b", words))


def _words(name: str) -> str:
    """In lower case without accents, also from names such as CleanIce and clean_ice2."""
    plain = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", plain).lower().replace("ø", "o")
    return " ".join(re.findall(r"[^\W\d_]+", spaced))
