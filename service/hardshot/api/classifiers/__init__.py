"""/v1/classifiers"""

from fastapi import APIRouter

from hardshot.api.classifiers import labels, predictions, records, reports, sharing

router = APIRouter(tags=["classifiers"])
for routes in (records, predictions, labels, reports, sharing):
    router.include_router(routes.router)
