package org.apache.flink.runtime.checkpoint.channel;

import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import org.apache.avro.Schema;
import org.apache.avro.specific.SpecificData;
import org.apache.avro.specific.SpecificRecordBase;

/**
 * What Avro's compiler makes of event.avsc, without the builder and the accessors. Its strings stay in UTF-8, as they
 * do by default, so Flink decodes only the key.
 */
public final class AvroEvent extends SpecificRecordBase {
    public static final Schema SCHEMA$ = readSchema();
    private static final SpecificData MODEL$ = new SpecificData();

    long id;
    CharSequence user;
    CharSequence url;
    double amount;
    int quantity;
    long time;
    CharSequence country;
    boolean paid;

    private static Schema readSchema() {
        try (InputStream text = AvroEvent.class.getResourceAsStream("/event.avsc")) {
            return new Schema.Parser().parse(text);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    @Override
    public Schema getSchema() {
        return SCHEMA$;
    }

    @Override
    public SpecificData getSpecificData() {
        return MODEL$;
    }

    @Override
    public Object get(int field) {
        return switch (field) {
            case 0 -> id;
            case 1 -> user;
            case 2 -> url;
            case 3 -> amount;
            case 4 -> quantity;
            case 5 -> time;
            case 6 -> country;
            case 7 -> paid;
            default -> throw new IndexOutOfBoundsException(field);
        };
    }

    @Override
    public void put(int field, Object value) {
        switch (field) {
            case 0 -> id = (Long) value;
            case 1 -> user = (CharSequence) value;
            case 2 -> url = (CharSequence) value;
            case 3 -> amount = (Double) value;
            case 4 -> quantity = (Integer) value;
            case 5 -> time = (Long) value;
            case 6 -> country = (CharSequence) value;
            case 7 -> paid = (Boolean) value;
            default -> throw new IndexOutOfBoundsException(field);
        }
    }
}
