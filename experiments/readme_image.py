"""Draw the README's image: the default model's tracks on the clip that `make demo` generates."""

import sys

import cv2
import numpy as np

import jaxtrack
from jaxtrack.io.render import draw_frames
from jaxtrack.io.video import open_video

FRAME_INDICES = (0, 20, 47)


def main(video_path: str = "demo/clip.mp4", output_path: str = "docs/tracks.jpg") -> None:
    video = open_video(video_path)
    tracks = jaxtrack.load().track(video, jaxtrack.grid_queries(16, video.height, video.width))
    frames = [frame for index, frame in enumerate(draw_frames(video, tracks)) if index in FRAME_INDICES]
    cv2.imwrite(output_path, np.hstack(frames)[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 85])


if __name__ == "__main__":
    main(*sys.argv[1:])
