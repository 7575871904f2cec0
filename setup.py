"""Ships `configs/` inside the package. The metadata is in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["jaxdet", "jaxdet.*"]), "jaxdet.configs"],
    package_dir={"jaxdet.configs": "configs"},
    package_data={"": ["py.typed", "*.pyi", "*.html", "*.css", "*.jinja", "*.json"]},
)
