"""A few invented facts, and answers that do and don't rest on them."""

BRIDGE = (
    "The Karvel Bridge crosses the river Osk at the town of Dremmen. It opened to traffic in 1932 after the council "
    "spent six years on it. The engineer Ilse Marrow designed the steel arch."
)
MARKET = "Dremmen holds a fish market every Saturday. The market hall was rebuilt after a flood."
SOURCES = [MARKET, BRIDGE]
QUESTION = "When did the Karvel Bridge open?"
GOOD = "The Karvel Bridge opened to traffic in 1932."
ALSO_GOOD = "Its steel arch was designed by Ilse Marrow."
SECRET = "zeppelin"  # one word, so that it is also found in a stream of single words
BAD = f"A {SECRET} from Mars crashed there in 1957."


def numbered(n):
    """A source, its question and its answer, unlike those of any other n."""
    return f"Locker {100 + n} has the code {7000 + 13 * n}.", f"What is the code of locker {100 + n}?"


def dump(value, seen=None):
    """Every string that can be reached from a value, private attributes included."""
    seen = {} if seen is None else seen
    if isinstance(value, str | bytes):
        return repr(value)
    if id(value) in seen or isinstance(value, type) or callable(value):
        return ""
    seen[id(value)] = value
    if isinstance(value, dict):
        return " ".join(dump(item, seen) for pair in value.items() for item in pair)
    if isinstance(value, list | tuple | set):
        return " ".join(dump(item, seen) for item in value)
    extras = [getattr(value, name, None) for name in ("__dict__", "__pydantic_private__", "args")]
    return dump([extra for extra in extras if isinstance(extra, dict | tuple)], seen)
