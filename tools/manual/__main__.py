"""Rewrite docs/reference.md, its figure, and the tables of docs/accuracy.md."""

from tools.manual import accuracy_page, figure, reference_page

for page in (reference_page, accuracy_page):
    page.PATH.write_text(page.render(), encoding="utf-8")
figure.draw()
