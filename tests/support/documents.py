"""Small pictures and PDFs, made on the spot."""

import io

from PIL import Image
from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject


def picture(kind="PNG"):
    Image.new("RGB", (8, 6), "red").save(buffer := io.BytesIO(), kind)
    return buffer.getvalue()


def pdf(*pages, password=None):
    """One line of text on each page."""
    writer = PdfWriter()
    font = _table(Type=NameObject("/Font"), Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
    for text in pages:
        page, stream = writer.add_blank_page(300, 300), DecodedStreamObject()
        stream.set_data(f"BT /F1 12 Tf 20 200 Td ({text}) Tj ET".encode())
        page[NameObject("/Resources")] = _table(Font=_table(F1=font))
        page.replace_contents(stream)
    if password:
        writer.encrypt(password, algorithm="AES-128")
    writer.write(buffer := io.BytesIO())
    return buffer.getvalue()


def _table(**entries):
    return DictionaryObject({NameObject(f"/{name}"): value for name, value in entries.items()})
