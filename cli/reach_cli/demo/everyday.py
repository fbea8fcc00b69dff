"""Everyday tools. Each works its answer out offline, and says so where it starts from sample data."""

import asyncio
import math
import re
from datetime import date, datetime
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from pydantic import Field

from agent_reach import CallContext, Provider
from reach_cli.demo.samples import LABEL, PER_DOLLAR, city_named

provider = Provider("demo.life", drain_ms=2_000)

CityName = Annotated[str, Field(description="Shanghai, Beijing, Oslo, London, New York or Nairobi")]
Currency = Literal["USD", "EUR", "GBP", "CNY", "JPY"]
Scale = Literal["celsius", "fahrenheit", "kelvin"]
Money = Annotated[float, Field(gt=0, le=1e12)]

EARTH_RADIUS_KM = 6371
# The US EPA's index: the PM2.5 range of each band, its range of the index, and its name.
AQI_BANDS = (
    (0.0, 9.0, 0, 50, "good"),
    (9.1, 35.4, 51, 100, "moderate"),
    (35.5, 55.4, 101, 150, "unhealthy for sensitive groups"),
    (55.5, 125.4, 151, 200, "unhealthy"),
)
# Each scale's degree, and its zero, in kelvin.
SCALES = {"kelvin": (1, 0), "celsius": (1, 273.15), "fahrenheit": (5 / 9, 459.67 * 5 / 9)}


@provider.capability(
    version="2.1.0",
    idempotent=True,
    timeout_hint_ms=5_000,
    audit_safe=["days"],
    examples=[
        "Is Saturday going to be dry in Oslo?",
        "Do I need a coat tonight?",
        "明天要带伞吗",
        "周末会下雨吗",
    ],
    counter_examples=["How bad is the smog today?", "今天雾霾严重吗"],
)
def weather_query(city: CityName, days: Annotated[int, Field(ge=1, le=3)] = 2) -> dict[str, Any]:
    """The weather forecast for a city: rain and temperature, today and in the next days."""
    found = city_named(city)
    rain_mm = found.rain_mm[:days]
    return {"rain": any(rain_mm), "rain_mm": rain_mm, "high_c": found.highs_c[:days], "source": LABEL}


@provider.capability(
    idempotent=True,
    examples=[
        "How bad is the smog today?",
        "Is the air clean enough for a run?",
        "今天雾霾严重吗",
        "要戴口罩吗",
    ],
    counter_examples=["Will it rain tomorrow?", "明天要带伞吗"],
    triggers=["PM2.5", "AQI"],
)
def air_quality(city: CityName) -> dict[str, Any]:
    """Air pollution in a city: fine particles and the air quality index."""
    pm25 = city_named(city).pm25
    low, high, first, last, level = next(band for band in AQI_BANDS if pm25 <= band[1])
    index = round(first + (last - first) * (pm25 - low) / (high - low))
    return {"pm25": pm25, "aqi": index, "level": level, "source": LABEL}


@provider.capability(
    idempotent=True,
    examples=["Is today good for a picnic?", "今天适合去野餐吗"],
    counter_examples=["What is the forecast for tomorrow?", "明天会下雨吗"],
)
async def plan_picnic(city: CityName, ctx: CallContext) -> dict[str, Any]:
    """Decide whether to hold a picnic in a city today, by asking two other tools."""
    weather, air = await asyncio.gather(
        ctx.call("demo.life/weather_query", {"city": city, "days": 1}),
        ctx.call("demo.life/air_quality", {"city": city}),
    )
    obstacles = {"rain": weather.unwrap()["rain"], "smog": air.unwrap()["aqi"] > 100}
    against = [name for name, applies in obstacles.items() if applies]
    return {"go": not against, "against": against, "source": LABEL}


@provider.capability(
    idempotent=True,
    examples=["How long is the day in Oslo at midsummer?", "冬至白天有多长"],
    counter_examples=["Will it be sunny?"],
)
def daylight_hours(city: CityName, day: date) -> float:
    """The approximate hours between sunrise and sunset in a city on a date."""
    tilt = math.radians(-23.44) * math.cos(2 * math.pi * (day.timetuple().tm_yday + 10) / 365)
    return round(
        24 / math.pi * math.acos(-math.tan(math.radians(city_named(city).latitude)) * math.tan(tilt)), 1
    )


@provider.capability(idempotent=True, examples=["How far is London from New York?", "北京离上海多远"])
def city_distance(origin: CityName, destination: CityName) -> dict[str, int]:
    """The great-circle distance between two cities."""
    here, there = city_named(origin), city_named(destination)
    north, other_north = math.radians(here.latitude), math.radians(there.latitude)
    east = math.radians(there.longitude - here.longitude)
    haversine = (
        math.sin((other_north - north) / 2) ** 2
        + math.cos(north) * math.cos(other_north) * math.sin(east / 2) ** 2
    )
    return {"km": round(2 * EARTH_RADIUS_KM * math.asin(math.sqrt(haversine)))}


@provider.capability(
    idempotent=True,
    examples=["What time is it in Nairobi?", "纽约现在几点"],
    counter_examples=["How many days until Christmas?"],
)
def local_time(city: CityName) -> str:
    """The time on the clock in a city now, with its time zone's offset."""
    return datetime.now(ZoneInfo(city_named(city).zone)).isoformat(timespec="minutes")


@provider.capability(idempotent=True, examples=["How many days until Christmas?", "离春节还有几天"])
def days_between(start: date, end: date) -> int:
    """Count the calendar days from one date to another."""
    return (end - start).days


@provider.capability(
    idempotent=True,
    audit_safe=["unit", "to"],
    examples=["What is 100 Fahrenheit in Celsius?", "华氏80度是多少摄氏度"],
    counter_examples=["How hot will it be tomorrow?", "明天多少度"],
)
def convert_temperature(degrees: float, unit: Scale, to: Scale) -> float:
    """Convert a number of degrees between the Celsius, Fahrenheit and Kelvin scales."""
    (size, zero), (new_size, new_zero) = SCALES[unit], SCALES[to]
    return round((degrees * size + zero - new_zero) / new_size, 2)


@provider.capability(
    idempotent=True, examples=["How much is 50 euros in yen?", "一百美元能换多少人民币"], triggers=["汇率"]
)
def convert_currency(amount: Money, currency: Currency, to: Currency) -> dict[str, Any]:
    """Convert money from one currency to another at an exchange rate."""
    return {"amount": round(amount / PER_DOLLAR[currency] * PER_DOLLAR[to], 2), "source": LABEL}


@provider.capability(
    idempotent=True,
    audit_safe=["years"],
    examples=["What will my mortgage cost each month?", "房贷月供是多少"],
    counter_examples=["How much is that in dollars?"],
)
def loan_payment(
    principal: Money,
    annual_percent: Annotated[float, Field(ge=0.01, le=100)],
    years: Annotated[int, Field(ge=1, le=50)],
) -> dict[str, float]:
    """The monthly payment and total interest of a fixed-rate loan."""
    rate, months = annual_percent / 1200, years * 12
    monthly = principal * rate / (1 - (1 + rate) ** -months)
    return {"monthly": round(monthly, 2), "interest": round(monthly * months - principal, 2)}


@provider.capability(idempotent=True, examples=["Split dinner four ways with a tip", "这顿饭AA每人多少钱"])
def split_bill(
    total: Money,
    people: Annotated[int, Field(ge=1, le=100)],
    tip_percent: Annotated[float, Field(ge=0, le=100)] = 0,
) -> list[float]:
    """Share a restaurant bill among people, to the cent."""
    share, spare_cents = divmod(round(total * (100 + tip_percent)), people)
    return [(share + (person < spare_cents)) / 100 for person in range(people)]


@provider.capability(idempotent=True, examples=["How long is this essay?", "这篇文章有多少字"])
def count_words(text: str) -> int:
    """Count the words in a text. Each Chinese character counts as one."""
    return len(re.findall(r"[一-鿿]|[^\W一-鿿]+(?:['’][^\W一-鿿]+)*", text))
