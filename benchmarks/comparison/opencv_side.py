"""OpenCV's work on a Darknet model, with and without its Winograd convolution."""

import numpy as np
from darknet_cases import read_in_opencv
from timing import cores

from comparison.cases import Job, detected

SETTINGS = ("winograd", "direct")
LEAST_SCORE, NMS_IOU, MOST = 0.005, 0.45, 100  # jaxdet's defaults


def darknet_jobs(definition, weights, case, setting):
    import cv2

    cv2.setNumThreads(cores())
    net = read_in_opencv(definition.read_text(), weights, least_score=LEAST_SCORE)
    net.enableWinograd(setting == "winograd")
    outputs, decoded = net.getUnconnectedOutLayersNames(), case.decoded()

    def suppressed(rows):
        rows = rows[rows[:, 4] > LEAST_SCORE]
        which, labels = np.nonzero(rows[:, 5:])
        scores, scale = rows[which, 5 + labels], np.tile(case.photo_size[::-1], 2)
        boxes = np.hstack([rows[which, :2] - rows[which, 2:4] / 2, rows[which, 2:4]]) * scale
        best = list(cv2.dnn.NMSBoxesBatched(boxes, scores, labels.astype(np.int32), LEAST_SCORE, NMS_IOU)[:MOST])
        return np.hstack([boxes[best, :2], boxes[best, :2] + boxes[best, 2:]]), scores[best]

    def predict(images, bgr):
        net.setInput(cv2.dnn.blobFromImages(images, 1 / 255, (case.width, case.height), swapRB=bgr))
        scales = [rows.reshape(len(images), -1, rows.shape[-1]) for rows in net.forward(outputs)]
        return [suppressed(rows) for rows in np.concatenate(scales, axis=1)]

    def describe(found):
        return detected(*found[0])

    def flops():
        return net.getFLOPS((1, 3, case.height, case.width))

    return {
        "photo": Job(lambda: predict([cv2.imread(str(case.photo))], bgr=True), describe, flops=flops),
        "batch": Job(lambda: predict(decoded, bgr=False), describe),
    }
