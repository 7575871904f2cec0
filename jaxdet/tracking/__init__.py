"""Tracking objects through video, and counting them. Names load on first use, so that a tracker needs only JAX."""

from jaxdet.lazy import lazy_names

__all__, __getattr__ = lazy_names(
    __name__,
    ByteTrack="bytetrack",
    DeepSort="deepsort",
    IouTracker="iou",
    Sort="sort",
    Mosse="mosse",
    Tracker="tracker",
    Table="tracker",
    Tracks="tracker",
    LiveTracker="live",
    Tracked="live",
    ModelTracker="following",
    BackboneFeatures="appearance",
    Counter="counting",
    Line="regions",
    Zone="regions",
    Overlay="overlay",
    open_video="sources",
    score_tracks="scoring",
    track="run",
)
