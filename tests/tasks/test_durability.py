from reach_broker.mongo import Database


async def test_a_write_is_in_the_journal_before_it_is_confirmed(stack):
    """Asked for a majority, a standalone server only starts the flush. Its profiler shows what was asked."""
    database = Database(stack.settings().model_copy(update={"mongo_database": "durability"}))
    records = database["records"]
    try:
        await database.check_format()
        await records.database.command("profile", 2)
        await records.insert_many([{"_id": 1}])
        await records.database.command("profile", 0)
        [insert] = await database["system.profile"].find({"op": "insert"}).to_list()
    finally:
        database.close()

    assert insert["command"]["writeConcern"] == {"w": 1, "j": True}
