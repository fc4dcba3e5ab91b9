"""The API's reference: Swagger UI, under the same content security policy as every page."""

from fastapi import APIRouter, Request, Response

from hardshot.web.pages import render

router = APIRouter()


@router.get("/docs")
def show_reference(request: Request) -> Response:
    return render(request, "api_docs.html")
