"""Made-up data for the demo's tools. Only the cities' positions and time zones are real."""

from typing import NamedTuple

from agent_reach import ToolError

LABEL = "sample data"


class City(NamedTuple):
    names: tuple[str, ...]
    latitude: float
    longitude: float
    zone: str
    pm25: float
    highs_c: tuple[int, ...]
    rain_mm: tuple[int, ...]
    """From today on, as `highs_c` is."""


CITIES = (
    City(("Shanghai", "上海"), 31.23, 121.47, "Asia/Shanghai", 38.0, (21, 18, 19), (0, 14, 3)),
    City(("Beijing", "北京"), 39.90, 116.41, "Asia/Shanghai", 72.0, (16, 17, 15), (0, 0, 0)),
    City(("Oslo", "奥斯陆"), 59.91, 10.75, "Europe/Oslo", 6.0, (9, 7, 8), (2, 0, 6)),
    City(("London", "伦敦"), 51.51, -0.13, "Europe/London", 11.0, (13, 12, 14), (4, 7, 0)),
    City(("New York", "纽约"), 40.71, -74.01, "America/New_York", 8.5, (17, 20, 18), (0, 0, 9)),
    City(("Nairobi", "内罗毕"), -1.29, 36.82, "Africa/Nairobi", 18.0, (25, 26, 24), (0, 1, 0)),
)
PER_DOLLAR = {"USD": 1.0, "EUR": 0.9, "GBP": 0.8, "CNY": 7.0, "JPY": 150.0}
ORDERS = {41: ("delivered", 35.0), 42: ("shipped", 240.0), 43: ("packing", 89.5)}
"""Each order's state and total."""


def city_named(name: str) -> City:
    for city in CITIES:
        if name.strip().casefold() in map(str.casefold, city.names):
            return city
    raise ToolError(f"The sample data covers only {', '.join(city.names[0] for city in CITIES)}.")
