"""Which of the small, hard cases over documents get the wrong verdict: python -m benchmarks.cases DATA"""

from rag_attrib import ArcJsd, Guard

from .data import read, request
from .outputs import CachedScorer, arguments, cached_verifier

if __name__ == "__main__":
    options = arguments(__doc__).parse_args()
    guard, cases = Guard(CachedScorer(ArcJsd(options.model))), read(options.data, "document_cases")
    guard.verifier = cached_verifier()
    wrong = [case["id"] for case in cases if guard.check(**request(case)).passed != case["expect"]["passed"]]
    print(f"{len(cases) - len(wrong)} of {len(cases)} are right. Wrong: {', '.join(wrong)}")
