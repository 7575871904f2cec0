"""A loopback HTTP server with a small generated dataset under the names and paths of COCO's archives."""

import io
import json
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from PIL import Image

from jaxdet.data import open_dataset
from jaxdet.weights.coco_names import COCO_NAMES

SPLITS = {"train2017": range(12), "val2017": range(12, 16), "test2017": range(16, 18)}


def create_zip(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name, (2017, 9, 1, 0, 0, 0)), content)
    return buffer.getvalue()


def create_archives():
    """Returns the content of each archive by its URL path. The images are the generated shapes."""
    table, archives, labels = open_dataset("shapes").table("val"), {}, {}
    categories = [{"id": label + 1, "name": name} for label, name in enumerate(COCO_NAMES)]  # TFDS expects 80
    for split, rows in SPLITS.items():
        files, images, annotations = {}, [], []
        for row in rows:
            Image.fromarray(table.images[row]).save(buffer := io.BytesIO(), "JPEG")
            files[f"{split}/{row:012}.jpg"] = buffer.getvalue()
            images.append({"id": row, "file_name": f"{row:012}.jpg", "height": 128, "width": 128})
            for index in range(*table.starts[row : row + 2]):
                x0, y0, x1, y1 = table.clipped_boxes()[index].tolist()
                annotation = {"id": index + 1, "image_id": row, "category_id": int(table.labels[index]) + 1}
                annotations.append(annotation | {"bbox": [x0, y0, x1 - x0, y1 - y0], "area": 1, "iscrowd": 0})
        archives[f"/zips/{split}.zip"] = create_zip(files)
        labels[split] = {"images": images, "annotations": annotations, "categories": categories}
    test_info = json.dumps(labels.pop("test2017") | {"annotations": []})
    archives["/annotations/image_info_test2017.zip"] = create_zip({"annotations/image_info_test2017.json": test_info})
    files = {}
    for split, content in labels.items():
        captions = [{"id": 1, "image_id": SPLITS[split][0], "caption": "Shapes."}]
        files[f"annotations/instances_{split}.json"] = json.dumps(content)
        files[f"annotations/person_keypoints_{split}.json"] = json.dumps(content | {"annotations": []})
        files[f"annotations/captions_{split}.json"] = json.dumps({"images": content["images"], "annotations": captions})
    return archives | {"/annotations/annotations_trainval2017.zip": create_zip(files)}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        range_header = self.headers.get("Range") if server.supports_ranges else None
        offset = int(range_header.removeprefix("bytes=").rstrip("-")) if range_header else 0
        server.requests.append((self.path, offset))
        if (content := server.archives.get(self.path)) is None or offset >= len(content):
            return self.send_error(404 if content is None else 416)
        self.send_response(206 if range_header else 200)
        self.send_header("Content-Length", str(len(content) - offset))
        self.end_headers()
        self.wfile.write(content[offset:][: server.max_response_bytes])

    def log_message(self, *_):
        pass


@contextmanager
def serve_coco():
    """Yields the server. Set `max_response_bytes` to drop connections part way, or clear `supports_ranges`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.archives, server.requests = create_archives(), []
        server.max_response_bytes, server.supports_ranges = None, True
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
