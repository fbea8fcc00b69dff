"""A dozen everyday tools, model-written."""

from reach_broker.search.engine import Document


def tool(name, description, parameters="", **wording):
    schema = {"type": "object", "properties": {key: {"type": "string"} for key in parameters.split()}}
    wording = {key: tuple(texts) for key, texts in wording.items()}
    return Document(f"life/{name}", "life", name, description, schema, **wording)


TOOLS = [
    tool(
        "weather_query",
        "Current weather and the forecast for a city.",
        "city days",
        examples=["Is Saturday going to be dry in Oslo?", "明天要带伞吗", "How cold will it get tonight?"],
        counter_examples=["How bad is the smog today?"],
    ),
    tool(
        "air_quality",
        "The air quality index and pollutant levels in a city.",
        "city",
        examples=["Is the air safe for a run?", "今天雾霾严重吗"],
    ),
    tool(
        "send_email",
        "Send an email.",
        "to subject body",
        examples=["Tell Bob that I am late", "给老板发封邮件"],
    ),
    tool(
        "create_event",
        "Add an event to the calendar.",
        "title start",
        examples=["Put lunch with Ann on Friday", "明天下午三点安排开会"],
    ),
    tool(
        "convert_currency",
        "Convert an amount between currencies.",
        "amount source target",
        examples=["How much is 50 dollars in euros?", "一百美元是多少人民币"],
    ),
    tool(
        "track_parcel",
        "Where a parcel is and when it arrives.",
        "tracking_number",
        examples=["Where is my package?", "我的快递到哪了"],
    ),
    tool(
        "search_products",
        "Search the shop for clothes, shoes and other goods.",
        "keywords",
        examples=["I need a new jacket", "想买一双运动鞋"],
    ),
    tool("translate", "Translate text into another language.", "text language"),
    tool("find_recipe", "Find a recipe by dish or ingredients.", "ingredients"),
    tool("book_taxi", "Order a taxi to an address.", "pickup destination"),
    tool("stock_price", "The latest price of a share.", "ticker"),
    tool("play_music", "Play a song, album or playlist.", "title"),
]

# Enough documents that candidates have to come from the index, all of them rivals of the weather tool.
FORECASTS = [
    Document(f"other/rain_{n}", "other", f"rain_{n}", f"Whether it will rain tomorrow in district {n}.")
    for n in range(100)
]


def found(engine, query, scope=None, limit=5, learner=None):
    return [hit.id for hit in engine.search(query, scope, limit, learner).hits]


def score(engine, query, document_id, learner=None):
    return {hit.id: hit.score for hit in engine.search(query, None, 200, learner).hits}[document_id]
