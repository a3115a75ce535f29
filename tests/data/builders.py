"""Builders of small datasets, in the formats that labelling tools write."""

import io
import json
import tarfile
import zipfile
import zlib

import numpy as np
from PIL import Image

SIZE = (100, 80)
CAT = ("cat", 10, 20, 50, 60)
DOG = ("dog", 30, 10, 90, 40)


def make_image(seed, size=SIZE, format="JPEG", **options):
    """Return an encoded image that differs from those of other seeds."""
    blocks = np.random.default_rng(zlib.crc32(str(seed).encode())).integers(0, 256, (4, 5, 3), np.uint8)
    stream = io.BytesIO()
    Image.fromarray(blocks).resize(size, Image.Resampling.BILINEAR).save(stream, format, **options)
    return stream.getvalue()


def make_exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


def write_files(root, files):
    """Write `files` under `root`. A content of None becomes an image seeded by the file name."""
    for name, content in files.items():
        content = make_image(name) if content is None else content
        content = json.dumps(content) if isinstance(content, dict | list) else content
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def make_zip(files):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return stream.getvalue()


def make_tar(files, compression="gz"):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode=f"w:{compression}") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, tuple):
                member.type, member.linkname = content
                content = b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return stream.getvalue()


def make_voc(*boxes, filename="", size=SIZE, extra_xml=""):
    rows = [f"<annotation><filename>{filename}</filename>"]
    rows += [f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"]
    for name, x1, y1, x2, y2 in boxes:
        box = f"<bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox>"
        rows.append(f"<object><name>{name}</name>{extra_xml}{box}</object>")
    return "\n".join([*rows, "</annotation>"])


def make_coco(images, classes=("cat", "dog"), size=SIZE):
    """Return a COCO document. `images` maps each file name to its (class, x1, y1, x2, y2) boxes."""
    indexed_boxes = [(number, item) for number, boxes in enumerate(images.values(), 1) for item in boxes]
    return {
        "images": [
            {"id": n, "file_name": name, "width": size[0], "height": size[1]} for n, name in enumerate(images, 1)
        ],
        "annotations": [
            {"id": n, "image_id": image, "category_id": classes.index(name) + 1, "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for n, (image, (name, x1, y1, x2, y2)) in enumerate(indexed_boxes, 1)
        ],
        "categories": [{"id": n, "name": name} for n, name in enumerate(classes, 1)],
    }


def make_yolo(*boxes, classes=("cat", "dog")):
    rows = []
    for name, x1, y1, x2, y2 in boxes:
        fractions = np.array([(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1]) / np.tile(SIZE, 2)
        rows.append(f"{classes.index(name)} {' '.join(f'{value:.6f}' for value in fractions)}\n")
    return "".join(rows)


def make_cvat(images):
    rows = ["<annotations><version>1.1</version>"]
    for file, boxes in images.items():
        rows.append(f'<image name="{file}" width="{SIZE[0]}" height="{SIZE[1]}">')
        for item in boxes:
            rows.append(
                item if isinstance(item, str) else '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'.format(*item)
            )
        rows.append("</image>")
    return "\n".join([*rows, "</annotations>"])


def make_labelme(*boxes, **fields):
    shapes = [
        {"label": name, "points": [[x2, y1], [x1, y2]], "shape_type": "rectangle"} for name, x1, y1, x2, y2 in boxes
    ]
    return {"shapes": shapes, "imagePath": "", "imageWidth": SIZE[0], "imageHeight": SIZE[1]} | fields


def make_csv(
    images, header="filename,width,height,class,xmin,ymin,xmax,ymax\n", row="{file},100,80,{0},{1},{2},{3},{4}\n"
):
    empty_row = [("",) * 5]
    return header + "".join(row.format(*item, file=file) for file in images for item in images[file] or empty_row)


def make_kitti(*boxes):
    return "".join("{} 0.00 0 -1.5 {} {} {} {} 1.6 1.6 3.2 -1 1.8 8.4 0.01\n".format(*item) for item in boxes)


def make_label_studio(images):
    def make_result(name, x1, y1, x2, y2):
        value = {"x": x1, "y": y1 * 1.25, "width": x2 - x1, "height": (y2 - y1) * 1.25, "rectanglelabels": [name]}
        return {"type": "rectanglelabels", "original_width": SIZE[0], "original_height": SIZE[1], "value": value}

    return [
        {"id": n, "data": {"image": f"/data/upload/1/8d2f1a3b-{file}"}, "annotations": [{"result": results}]}
        for n, file in enumerate(images, 1)
        for results in [[make_result(*item) for item in images[file]]]
    ]


def make_hugging_face(images):
    def make_record(file, boxes):
        bboxes = [[x1, y1, x2 - x1, y2 - y1] for _, x1, y1, x2, y2 in boxes]
        return {"file_name": file, "objects": {"bbox": bboxes, "category": [item[0] for item in boxes]}}

    return "".join(f"{json.dumps(make_record(*image))}\n" for image in images.items())


def make_createml(images):
    def make_annotation(name, x1, y1, x2, y2):
        box = {"x": (x1 + x2) / 2, "y": (y1 + y2) / 2, "width": x2 - x1, "height": y2 - y1}
        return {"label": name, "coordinates": box}

    return [{"image": file, "annotations": [make_annotation(*item) for item in images[file]]} for file in images]


def make_via(images):
    def make_region(name, x1, y1, x2, y2):
        shape = {"name": "rect", "x": x1, "y": y1, "width": x2 - x1, "height": y2 - y1}
        return {"shape_attributes": shape, "region_attributes": {"animal": name}}

    return {
        f"{file}123": {"filename": file, "regions": [make_region(*item) for item in images[file]]} for file in images
    }


def make_label_files(format, images):
    """Return the label files in `format` for `images`, which are in the same directory."""
    stems = {name.rpartition(".")[0]: boxes for name, boxes in images.items()}
    return {
        "voc": lambda: {f"{stem}.xml": make_voc(*boxes) for stem, boxes in stems.items()},
        "coco": lambda: {"labels.json": make_coco(images)},
        "yolo": lambda: (
            {f"{stem}.txt": make_yolo(*boxes) for stem, boxes in stems.items()} | {"classes.txt": "cat\ndog"}
        ),
        "cvat": lambda: {"annotations.xml": make_cvat(images)},
        "labelme": lambda: {f"{stem}.json": make_labelme(*boxes) for stem, boxes in stems.items()},
        "csv": lambda: {"_annotations.csv": make_csv(images)},
        "retinanet": lambda: {"annotations.csv": make_csv(images, "", "{file},{1},{2},{3},{4},{0}\n")},
        "kitti": lambda: {f"{stem}.txt": make_kitti(*boxes) for stem, boxes in stems.items()},
        "label_studio": lambda: {"export.json": make_label_studio(images)},
        "hugging_face": lambda: {"metadata.jsonl": make_hugging_face(images)},
        "createml": lambda: {"_annotations.createml.json": make_createml(images)},
        "via": lambda: {"via_region_data.json": make_via(images)},
    }[format]()


FORMATS = ("voc", "coco", "yolo", "cvat", "labelme")
FORMATS += ("csv", "retinanet", "kitti", "label_studio", "hugging_face", "createml", "via")


def get_boxes_by_file(dataset):
    """Return {file: [(class, x1, y1, x2, y2)]} to two decimals, with None for an unlabelled image."""
    boxes_by_file = {}
    for image, file in enumerate(dataset.files):
        boxes, labels, _ = dataset.truth(image)
        corners = boxes.astype(float).round(2).tolist()
        boxes_by_file[file] = [(dataset.classes[label], *box) for label, box in zip(labels, corners, strict=True)]
        if not dataset.labelled[image] and not boxes_by_file[file]:
            boxes_by_file[file] = None
    return boxes_by_file


def get_files_by_split(dataset):
    return {
        split: sorted(dataset.files[image] for image in dataset.indices(split))
        for split in dataset.count_images_per_split()
    }


def list_problem_messages(dataset, kind):
    return [f"{problem.file}: {problem.message}" for problem in dataset.problems if problem.kind == kind]
