"""Serves the manual's pages and images."""

from django.http import FileResponse, Http404, HttpRequest, HttpResponse
from django.shortcuts import render

from webapp.manual.pages import list_images, list_page_titles, render_page


def show_page(request: HttpRequest, name: str) -> HttpResponse:
    titles = list_page_titles()
    if name not in titles:
        raise Http404
    context = {"name": name, "title": titles[name], "titles": titles.items(), "page": render_page(name)}
    return render(request, "manual/page.html", context)


def get_image(request: HttpRequest, name: str) -> FileResponse:
    path = list_images().get(name)
    if path is None:
        raise Http404
    return FileResponse(path.open("rb"))
