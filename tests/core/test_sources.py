import pytest

from rag_attrib import Source

URL = "https://example.org/a.pdf"


def source(**metadata):
    return Source("Text.", metadata=metadata)


# What each loader writes for the second page of a.pdf, which is labelled "ii".
LOADERS = {
    "PyPDFLoader": ({"source": "a.pdf", "total_pages": 3, "page": 1, "page_label": "ii"}, "ii", "#page=2"),
    "PyMuPDF, pdfplumber": ({"source": "a.pdf", "file_path": "a.pdf", "total_pages": 3, "page": 1}, "2", "#page=2"),
    "PDFMiner, pdfium": ({"source": "a.pdf", "total_pages": 3, "page": 1}, "2", "#page=2"),
    "Unstructured": ({"source": "in/a.pdf", "filename": "a.pdf", "page_number": 2}, "2", "#page=2"),
    "Textract": ({"source": "a.pdf", "page": 2}, "2", "#page=2"),
    "PyMuPDFReader": ({"total_pages": 3, "file_path": "in/a.pdf", "source": "2"}, "2", "#page=2"),
    "PDFReader": ({"page_label": "ii", "file_name": "a.pdf"}, "ii", ""),
}


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize("stored", [int, float, str])
def test_the_page_is_the_readers_and_the_link_opens_it(loader, stored):
    metadata, page, fragment = LOADERS[loader]
    read = source(url=URL, **{key: stored(value) if type(value) is int else value for key, value in metadata.items()})
    assert (read.name, read.page, read.link, read.url) == ("a.pdf", page, URL + fragment, URL)


@pytest.mark.parametrize(
    ("page", "shown"), [(0, "1"), (3, "3"), ("3-4", "3-4"), ("²", "²"), (2.5, "2.5"), (None, None)]
)
def test_a_page_of_unknown_origin_stays_as_given_but_is_never_0(page, shown):
    assert source(page=page).page == shown


@pytest.mark.parametrize(
    ("url", "more", "fragment"),
    [
        ("https://example.org/A.PDF?key=1", {}, "#page=3"),
        ("https://example.org/get/7", {"filetype": "application/pdf"}, "#page=3"),
        ("https://example.org/get/7", {"file_name": "a.pdf"}, "#page=3"),
        ("https://example.org/pdf/2505.16415", {"total_pages": 9}, "#page=4"),
        ("https://example.org/a.pdf", {"page_label": "17"}, "#page=4"),
        ("https://example.org/a.pdf#page=9", {}, ""),
        ("https://example.org/a.html", {}, ""),
    ],
)
def test_only_a_pdfs_link_gets_the_page(url, more, fragment):
    assert source(source=url, page=3, **more).link == url + fragment


def test_a_source_with_only_a_url_is_named_by_it():
    assert Source("Text.", url=URL).name == source(source=URL).name == URL
    assert Source("Text.", "Title", url=URL).name == "Title" and source().name is None


def test_pages_numbered_in_letters_are_different_places():
    fourth, fifth = (Source("Preface.", metadata={"source": "book.pdf", "page_number": page}) for page in ("iv", "v"))
    assert fourth.place != fifth.place
