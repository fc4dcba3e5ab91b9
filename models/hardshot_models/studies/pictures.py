"""The hardest and the easiest episode as pictures, with the mistakes marked."""

import base64
import io
from collections.abc import Mapping

from PIL import Image

from hardshot_models.data.episodes import Episodes
from hardshot_models.images import load_image
from hardshot_models.studies.episodes import HeldOutImages, PairedEpisodes
from hardshot_models.studies.hardness import Results, caption
from hardshot_models.studies.report import Picture, PicturedEpisode, Section

_SIDE = 64


def extremes(
    results: Results, by_shots: Mapping[int, PairedEpisodes], images: HeldOutImages
) -> Section:
    episodes = []
    for key, solved in results.items():
        for which, at in (("hardest", solved.loss.argmax()), ("easiest", solved.loss.argmin())):
            title = f"{caption(key)}: the {which}, {solved.accuracy[at]:.0%} right"
            predicted = solved.predicted[at].tolist()
            episodes.append(_pictured(title, by_shots[key[1]].episodes, int(at), predicted, images))
    method = "A red frame marks a mistake; pointing at it shows what the image was taken for."
    return Section("pictures", "The extremes as pictures", method, episodes=episodes)


def _pictured(
    title: str, episodes: Episodes, at: int, predicted: list[int], images: HeldOutImages
) -> PicturedEpisode:
    ways = episodes.shape.ways
    support, queries = (
        rows[at].view(ways, -1).tolist() for rows in (episodes.support, episodes.query)
    )
    names, answers = [images.labels[rows[0]] for rows in support], iter(predicted)

    def picture(row: int, way: int, answer: int) -> Picture:
        pixels = load_image(images.files[row].read_bytes(), _SIDE)
        Image.fromarray(pixels).save(output := io.BytesIO(), "JPEG", quality=85)
        source = f"data:image/jpeg;base64,{base64.b64encode(output.getvalue()).decode()}"
        return Picture(source, None if answer == way else names[answer])

    classes = {
        name: (
            [picture(row, way, way) for row in support[way]],
            [picture(row, way, next(answers)) for row in queries[way]],
        )
        for way, name in enumerate(names)
    }
    return PicturedEpisode(title, classes)
