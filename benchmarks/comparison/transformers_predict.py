"""What `jaxdet predict` does, as a transformers script: python transformers_predict.py MODEL THRESHOLD OUTPUT FOLDER"""

import json
import sys
from pathlib import Path

import torch
from PIL import Image, ImageDraw
from transformers import DetrForObjectDetection, DetrImageProcessor


@torch.inference_mode()
def main(name, threshold, output, folder):
    model = DetrForObjectDetection.from_pretrained(name).to(memory_format=torch.channels_last)
    processor, rows = DetrImageProcessor.from_pretrained(name), []
    Path(output).mkdir(exist_ok=True)
    for photo in sorted(Path(folder).glob("*.jpg")):
        image = Image.open(photo).convert("RGB")
        inputs = processor(image, return_tensors="pt")
        inputs["pixel_values"] = inputs["pixel_values"].contiguous(memory_format=torch.channels_last)
        (found,) = processor.post_process_object_detection(model(**inputs), float(threshold), [image.size[::-1]])
        boxes, names = found["boxes"].tolist(), [model.config.id2label[label] for label in found["labels"].tolist()]
        rows.append({"image": str(photo), "boxes": boxes, "scores": found["scores"].tolist(), "names": names})
        pen = ImageDraw.Draw(image)
        for box, label in zip(boxes, names, strict=True):
            pen.rectangle(box, outline="red", width=2)
            pen.text(box[:2], label)
        image.save(Path(output) / photo.name, quality=90)
    (Path(output) / "predictions.json").write_text(json.dumps(rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
